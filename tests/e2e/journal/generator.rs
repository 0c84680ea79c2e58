//! Seeded random configurations, each a change of the one before.

use std::{fmt::Write, fs};

use fastrand::Rng;

use crate::support::{Engine, Project, State};

/// Resources at these places are in the module. Each resource refers only to earlier ones.
const IN_MODULE: std::ops::Range<usize> = 5..8;
const RESOURCES: usize = 11;
const TYPES: [&str; 6] =
    ["null_resource", "random_password", "time_sleep", "local_file", "random_pet", "terraform_data"];
/// The first four have the same value, so a change among them is a change of nothing but sensitive marks.
const SECRETS: [&str; 9] = [
    r#""open""#,
    r#"sensitive("open")"#,
    "data.local_sensitive_file.secret.content",
    r#"(data.local_sensitive_file.secret)["content"]"#,
    "var.secret",
    "md5(jsonencode(data.local_sensitive_file.secret))",
    r#"join("", [for item in [{ text = var.secret }] : item.text])"#,
    "data.local_sensitive_file.secret.filename",
    r#"{ key = "first", key = "second" }.key"#,
];
/// No schema has it.
pub const DROPPED_ATTRIBUTE: &str = "dropped";
/// Each module has this.
const SECRET_SOURCE: &str = r#"data "local_sensitive_file" "secret" { filename = "../secret" }"#;

pub struct Generator {
    random: Rng,
    resources: Vec<Resource>,
    round: usize,
    /// Each new name of the module call adds one.
    module_name: usize,
    module_keys: usize,
    /// The rounds that added an `import` block.
    imports: Vec<usize>,
    /// The rounds that imported objects with `for_each`, and replaced them at once.
    replaced_imports: Vec<usize>,
    /// Which of two resources that never change depends on the other.
    is_turned_round: bool,
}

struct Resource {
    type_name: &'static str,
    /// Each new name adds one.
    name: usize,
    exists: bool,
    repetition: Repetition,
    /// A change of it replaces the objects.
    version: usize,
    /// A change of it updates a `time_sleep`.
    setting: usize,
    uses: Option<usize>,
    /// The place of a resource in its `depends_on`.
    comes_after: Option<usize>,
    /// A place in `SECRETS`.
    secret: usize,
    provider: Provider,
    creates_first: bool,
    has_provisioner: bool,
    fault: Option<Fault>,
}

#[derive(Clone, Copy, PartialEq)]
enum Repetition {
    Single,
    Count(usize),
    ForEach(usize),
}

#[derive(Clone, Copy, PartialEq)]
enum Provider {
    Default,
    Alias,
    /// One of OpenTofu's provider instances for each key.
    ByKey,
}

#[derive(Clone, Copy, PartialEq)]
enum Fault {
    Create,
    Provisioner,
    Destroy,
}

impl Generator {
    pub fn new(seed: u64) -> Self {
        let mut random = Rng::with_seed(seed);
        let resources = (0..RESOURCES).map(|place| Resource::new(&mut random, place)).collect();
        Self {
            random,
            resources,
            round: 0,
            module_name: 0,
            module_keys: 2,
            imports: Vec::new(),
            replaced_imports: Vec::new(),
            is_turned_round: false,
        }
    }

    /// Changes the configuration, deletes some files behind the engine's back, and ages the state.
    pub fn change(&mut self, project: &Project) {
        self.round += 1;
        for (place, resource) in self.resources.iter_mut().enumerate() {
            resource.change(&mut self.random, place);
        }
        self.is_turned_round = self.random.bool();
        match self.random.u8(0..4) {
            0 => self.module_name += 1,
            1 => self.module_keys = self.random.usize(1..=3),
            // Terraform 1.5 has no `for_each` in an `import` block.
            2 if project.engine != Engine::Terraform1_5 => self.replaced_imports.push(self.round),
            _ => self.imports.push(self.round),
        }
        // What exists depends on the engine's timing after a failure, and must not steer the later configurations.
        let mut random = self.random.fork();
        for object in project.objects() {
            if random.u8(0..5) == 0 {
                fs::remove_file(project.outside("objects").join(object)).unwrap();
            }
        }
        Self::add_dropped_attributes(&mut random, project);
    }

    /// Gives some objects an attribute that their schema lacks, as after an upgrade of their provider.
    fn add_dropped_attributes(random: &mut Rng, project: &Project) {
        let State(mut state) = project.state("terraform.tfstate");
        for resource in state["resources"].as_array_mut().unwrap() {
            if resource["mode"] == "managed" && resource["type"] != "terraform_data" && random.u8(0..5) == 0 {
                resource["instances"][0]["attributes"][DROPPED_ATTRIBUTE] = "since".into();
            }
        }
        project.write("terraform.tfstate", state.to_string());
    }

    /// The root module. It also writes the module that this calls.
    pub fn write(&self, project: &Project) -> String {
        let mut root = String::from(
            r#"variable "secret" {
                 default   = "hidden"
                 sensitive = true
               }
               locals { instance = "root" }
               provider "random" { alias = "other" }
               provider "null" { alias = "other" }
               provider "time" { alias = "other" }
               provider "local" { alias = "other" }
            "#,
        );
        project.write("../secret", "open");
        let _ = writeln!(root, "{SECRET_SOURCE}");
        if project.engine == Engine::OpenTofu {
            for name in ["random", "null", "time", "local"] {
                let _ =
                    writeln!(root, "provider \"{name}\" {{\nalias = \"by_key\"\nfor_each = {}\n}}", keys(4));
            }
        }
        let [of_left, of_right] =
            if self.is_turned_round { ["", "random_id.left"] } else { ["random_id.right", ""] };
        for (name, dependency) in [("left", of_left), ("right", of_right)] {
            let _ = writeln!(
                root,
                "resource \"random_id\" \"{name}\" {{\nbyte_length = 4\ndepends_on = [{dependency}]\n}}"
            );
        }
        let mut module = format!(
            r#"terraform {{
                 required_providers {{
                   random = {{ source = "hashicorp/random" }}
                 }}
               }}
               variable "secret" {{}}
               {SECRET_SOURCE}
               variable "input" {{}}
               variable "instance" {{}}
               locals {{ instance = var.instance }}
               output "result" {{ value = {} }}
            "#,
            self.value_of(IN_MODULE.end - 1)
        );
        for (place, resource) in self.resources.iter().enumerate() {
            let text = if IN_MODULE.contains(&place) { &mut module } else { &mut root };
            let input = match resource.uses {
                None => r#""none""#.to_owned(),
                Some(used) if IN_MODULE.contains(&used) == IN_MODULE.contains(&place) => self.value_of(used),
                Some(_) if IN_MODULE.contains(&place) => "var.input".to_owned(),
                Some(_) => format!(r#"module.m{}["k0"].result"#, self.module_name),
            };
            let is_in_sight = |other: &usize| {
                self.resources[*other].exists && IN_MODULE.contains(other) == IN_MODULE.contains(&place)
            };
            let after =
                resource.comes_after.filter(is_in_sight).map(|other| self.resources[other].address(other));
            resource.write(text, place, &input, &after.unwrap_or_default(), project);
        }
        let _ = writeln!(
            root,
            r#"module "m{}" {{
                 source    = "./m"
                 for_each  = {}
                 providers = {{ random = random.other }}
                 instance  = each.key
                 secret    = var.secret
                 input     = {}
               }}"#,
            self.module_name,
            keys(self.module_keys),
            self.value_of(0)
        );
        for name in 0..self.module_name {
            root += &moved(&format!("module.m{name}"), &format!("module.m{}", name + 1));
        }
        for round in &self.imports {
            let _ = writeln!(
                root,
                r#"import {{
                     to = time_sleep.imported{round}
                     id = "{round}ms,"
                   }}
                   resource "time_sleep" "imported{round}" {{ create_duration = "2ms" }}"#
            );
        }
        for round in &self.replaced_imports {
            let _ = writeln!(
                root,
                r#"import {{
                     for_each = toset(["{round}1", "{round}2"])
                     to       = random_integer.replaced{round}[each.key]
                     id       = "${{each.key}},1,99"
                   }}
                   resource "random_integer" "replaced{round}" {{
                     for_each = toset(["{round}1", "{round}2"])
                     min      = 100
                     max      = 999999
                     lifecycle {{ create_before_destroy = {} }}
                   }}"#,
                round % 2 == 1
            );
        }
        project.write("m/main.tf", module);
        root
    }

    fn value_of(&self, place: usize) -> String {
        let resource = &self.resources[place];
        let address = resource.address(place);
        let attribute = if resource.type_name == "random_password" { "result" } else { "id" };
        match resource.repetition {
            _ if !resource.exists => r#""gone""#.to_owned(),
            Repetition::Single => format!("{address}.{attribute}"),
            Repetition::Count(_) => format!(r#"join(",", {address}[*].{attribute})"#),
            Repetition::ForEach(_) => format!(r#"{address}["k0"].{attribute}"#),
        }
    }
}

impl Resource {
    fn new(random: &mut Rng, place: usize) -> Self {
        Self {
            type_name: TYPES[random.usize(..TYPES.len())],
            name: 0,
            exists: true,
            repetition: [Repetition::Single, Repetition::Count(2), Repetition::ForEach(2)][random.usize(..3)],
            version: 0,
            setting: 1,
            uses: (place > 0 && random.bool()).then(|| random.usize(..place)),
            comes_after: None,
            secret: if random.bool() { random.usize(..SECRETS.len()) } else { 0 },
            provider: Provider::pick(random),
            creates_first: random.u8(0..4) == 0,
            has_provisioner: random.u8(0..5) == 0,
            fault: None,
        }
    }

    fn address(&self, place: usize) -> String {
        format!("{}.r{place}_{}", self.type_name, self.name)
    }

    fn change(&mut self, random: &mut Rng, place: usize) {
        self.fault = None;
        self.setting += random.usize(0..2);
        match (random.u8(0..14), self.repetition) {
            (0..=2, _) => self.version += 1,
            (3, _) => self.exists = !self.exists,
            (4, _) => self.name += 1,
            (5, _) => (self.name, self.version) = (self.name + 1, self.version + 1),
            (6 | 7, Repetition::Single) => self.repetition = Repetition::Count(3),
            (6, Repetition::Count(_)) => self.repetition = Repetition::Single,
            (7, Repetition::Count(_)) => self.repetition = Repetition::Count(random.usize(1..=4)),
            (6 | 7, Repetition::ForEach(_)) => self.repetition = Repetition::ForEach(random.usize(1..=4)),
            (8, _) => {
                self.version += 1;
                self.fault = Some([Fault::Create, Fault::Provisioner, Fault::Destroy][random.usize(..3)]);
            }
            (9, _) => self.provider = Provider::pick(random),
            (10, _) => self.secret = random.usize(..4),
            (11, _) => self.comes_after = (place > 0 && random.u8(0..3) > 0).then(|| random.usize(..place)),
            _ => {}
        }
        // It comes back only after its `Creation complete`.
        if self.type_name == "terraform_data" {
            self.fault = None;
        }
    }

    fn write(&self, text: &mut String, place: usize, input: &str, after: &str, project: &Project) {
        let Self { type_name, name, version, setting, .. } = self;
        for name in 0..*name {
            *text += &moved(
                &format!("{type_name}.r{place}_{name}"),
                &format!("{type_name}.r{place}_{}", name + 1),
            );
        }
        if !self.exists {
            return;
        }
        let (repetition, key) = match self.repetition {
            Repetition::Single => (String::new(), "0"),
            Repetition::Count(count) => (format!("count = {count}"), "${count.index}"),
            Repetition::ForEach(count) => (format!("for_each = {}", keys(count)), "${each.key}"),
        };
        let secret = SECRETS[self.secret];
        let inputs =
            format!("{{ place = {place}, version = {version}, input = {input}, secret = {secret} }}");
        let mut lines = vec![repetition, format!("depends_on = [{after}]")];
        lines.push(match *type_name {
            "null_resource" => format!("triggers = {inputs}"),
            // Its id, which the engine prints as it is, has lines that pose as the engine's own.
            "random_pet" => format!(
                "keepers = {inputs}\nprefix = \"\\nrandom_password.none: Creating...\\nx = <<EOT\\n\""
            ),
            "terraform_data" => {
                format!("input = {{ setting = {setting} }}\ntriggers_replace = [{version}, \"text\"]")
            }
            "random_password" => format!("length = 8\nkeepers = {inputs}"),
            // Its id is the second of its creation, so its instances are mostly equal in every attribute.
            "time_sleep" => format!("create_duration = \"{setting}ms\"\ntriggers = {inputs}"),
            _ => {
                let objects = project.outside("objects");
                let directory =
                    if self.fault == Some(Fault::Create) { "/dev/null" } else { objects.to_str().unwrap() };
                let filename = format!("{directory}/r{place}-${{local.instance}}-{key}-{version}");
                format!("filename = \"{filename}\"\ncontent = \"${{{input}}} ${{{secret}}}\"")
            }
        });
        if !IN_MODULE.contains(&place) && *type_name != "terraform_data" {
            let name = type_name.split('_').next().unwrap();
            let has_instances =
                project.engine == Engine::OpenTofu && matches!(self.repetition, Repetition::ForEach(_));
            match self.provider {
                Provider::Default => {}
                Provider::ByKey if has_instances => lines.push(format!("provider = {name}.by_key[each.key]")),
                Provider::ByKey | Provider::Alias => lines.push(format!("provider = {name}.other")),
            }
        }
        if self.creates_first {
            lines.push("lifecycle { create_before_destroy = true }".into());
        }
        let provisioner = |settings: &str| format!("provisioner \"local-exec\" {{\n{settings}\n}}");
        match self.fault {
            Some(Fault::Provisioner) => lines.push(provisioner(r#"command = "false""#)),
            Some(Fault::Destroy) => lines.push(provisioner("when = destroy\ncommand = \"false\"")),
            _ if self.has_provisioner => lines.push(provisioner(r#"command = "true""#)),
            _ => {}
        }
        let _ = writeln!(text, "resource \"{type_name}\" \"r{place}_{name}\" {{\n{}\n}}", lines.join("\n"));
    }
}

impl Provider {
    fn pick(random: &mut Rng) -> Self {
        [Self::Default, Self::Alias, Self::ByKey][random.usize(..3)]
    }
}

fn keys(count: usize) -> String {
    format!("toset({:?})", (0..count).map(|key| format!("k{key}")).collect::<Vec<_>>())
}

fn moved(from: &str, to: &str) -> String {
    format!("moved {{\nfrom = {from}\nto = {to}\n}}\n")
}
