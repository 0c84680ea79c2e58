//! The report as Markdown. Names and commands go in code blocks, and all other text is escaped.

use super::{
    imports,
    steps::{self, Reader},
    text,
};
use crate::{rundir::format::report::Report, sys::say::escape_for_log};

/// Long lists are cut so that the whole takes about `budget` bytes at most.
pub fn render(report: &Report, budget: usize, reader: Reader) -> String {
    let mut page = format!("### tfbelay: {}\n\n", escape(&text::headline(report)));
    let share = budget / 8;
    let notes = report.notes.iter().map(|note| format!("{}\n\n", escape(note)));
    page += &up_to(share, notes).0;

    // A refused command has nothing of its own to list.
    let merged = (!report.blocked_by.is_empty()).then(|| Report::merge(report.blocked_by.clone()));
    let report = merged.as_ref().unwrap_or(report);
    let incomplete = report.incomplete.iter().map(|why| format!("This record is incomplete: {why}."));
    let facts = text::origins(report).into_iter().chain(incomplete);
    page += &up_to(share / 2, facts.map(|fact| format!("{}\n\n", escape(&fact)))).0;
    let lists = text::lists(report);
    let share_of_a_list = 4 * share / lists.len().max(4);
    for list in lists {
        page += &format!("**{}, {}:** {}\n\n", list.title, list.items.len(), list.meaning);
        page += &code("text", share_of_a_list, list.items.iter().map(|item| escape_for_log(item) + "\n"));
    }
    let steps = steps::of(report, reader);
    let imports_next = steps.iter().any(|step| step.code == "import-untracked");
    let steps = steps.into_iter().enumerate().map(|(index, step)| {
        let command =
            step.command.map(|command| code("sh", share, [escape_for_log(&command) + "\n"].into_iter()));
        format!("**{}.** {}\n\n{}", index + 1, escape(&step.text), command.unwrap_or_default())
    });
    let steps = up_to(share, steps).0;
    if !steps.is_empty() {
        page += &format!("#### What to do\n\n{steps}");
    }
    if imports_next && imports::has_blocks(report) {
        page +=
            &format!("#### Import blocks\n\n{}", code("hcl", share * 2 - share / 8, imports::blocks(report)));
    }
    page
}

/// The pieces that fit, and how many did not.
fn up_to(budget: usize, mut pieces: impl Iterator<Item = String>) -> (String, usize) {
    let mut text = String::new();
    let overflow = pieces.by_ref().find(|piece| {
        let fits = text.len() + piece.len() <= budget;
        text += if fits { piece } else { "" };
        !fits
    });
    (text, overflow.map_or(0, |_| 1 + pieces.count()))
}

/// No line starts with a backtick, so none can close the fence.
fn code(language: &str, budget: usize, pieces: impl Iterator<Item = String>) -> String {
    let (text, left_out) = up_to(budget, pieces);
    let more = if left_out > 0 {
        format!("And {left_out} more, which the JSON report (`--report FILE`) lists.\n\n")
    } else {
        String::new()
    };
    format!("```{language}\n{}\n```\n\n{more}", text.trim_end())
}

fn escape(text: &str) -> String {
    let mut escaped = String::new();
    for character in escape_for_log(&text.replace('\n', " ")).chars() {
        if character.is_ascii_punctuation() && !",;'\"/".contains(character) {
            escaped.push('\\');
        }
        escaped.push(character);
    }
    escaped
}
