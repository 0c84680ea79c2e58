//! Where S3 and STS are.

use super::{profiles::Profiles, sts::Sts};
use crate::store::{
    address::BucketAddress,
    clouds::{SetupError, endpoint_url},
    settings::Settings,
};
use url::Url;

/// For the regions whose names start so: the domain, and the domain of dual-stack endpoints other than S3's.
const PARTITIONS: [(&str, &str, &str); 5] = [
    ("cn-", "amazonaws.com.cn", "api.amazonwebservices.com.cn"),
    ("eusc-", "amazonaws.eu", "api.amazonwebservices.eu"),
    ("us-iso-", "c2s.ic.gov", "api.aws.ic.gov"),
    ("us-isob-", "sc2s.sgov.gov", "api.aws.scloud"),
    ("", "amazonaws.com", "api.aws"),
];

pub struct Endpoints<'a> {
    pub address: &'a BucketAddress,
    pub settings: &'a Settings,
    pub profiles: &'a Profiles,
}

impl Endpoints<'_> {
    /// The bucket's region.
    pub fn region(&self) -> String {
        self.address.parameters.get("region").cloned().or(self.backend_region()).unwrap_or("us-east-1".into())
    }

    fn backend_region(&self) -> Option<String> {
        let region = self.settings.text("region", &["AWS_REGION", "AWS_DEFAULT_REGION"]);
        region.or(self.profiles.selected().get("region"))
    }

    pub fn sts(&self) -> Result<Sts, SetupError> {
        let region = self.settings.text("sts_region", &[]).or(self.backend_region()).unwrap_or(self.region());
        let custom = self.custom("sts", "sts_endpoint");
        let (domain, dual_stack_domain) = domains(&region);
        let usual = if self.is_dual_stack() {
            format!("sts{}.{region}.{dual_stack_domain}", self.fips_suffix())
        } else if region.starts_with("us-gov-") {
            // GovCloud's only endpoints are its FIPS ones.
            format!("sts.{region}.{domain}")
        } else {
            format!("sts{}.{region}.{domain}", self.fips_suffix())
        };
        Ok(Sts { url: endpoint_url(&custom.unwrap_or(usual))?.into(), region })
    }

    /// The URL to which an object's key is added.
    pub fn bucket_url(&self) -> Result<String, SetupError> {
        let (bucket, region) = (&self.address.bucket, self.region());
        let dual_stack = if self.is_dual_stack() { ".dualstack" } else { "" };
        let usual = format!("s3{}{dual_stack}.{region}.{}", self.fips_suffix(), domains(&region).0);
        let mut url = endpoint_url(&self.custom_s3().unwrap_or(usual))?;
        if self.has_bucket_in_host(&url) {
            url.set_host(Some(&format!("{bucket}.{}", url.host_str().unwrap_or_default())))?;
            return Ok(url.as_str().trim_end_matches('/').to_owned());
        }
        Ok(format!("{}/{bucket}", url.as_str().trim_end_matches('/')))
    }

    fn has_bucket_in_host(&self, url: &Url) -> bool {
        let is_plain = |byte: u8| byte.is_ascii_lowercase() || byte.is_ascii_digit() || byte == b'-';
        let can = url.domain().is_some() && self.address.bucket.bytes().all(is_plain);
        let wants_path =
            self.settings.is_on("use_path_style", &[]) || self.settings.is_on("force_path_style", &[]);
        can && !wants_path && (self.custom_s3().is_none() || self.is_the_backends_service())
    }

    /// Some imitations of S3 refuse a checksum. One that the backend sends it to does not.
    pub fn takes_checksums(&self) -> bool {
        let backend_sends_them = self.is_the_backends_service() && self.settings.is_known("skip_s3_checksum");
        !self.settings.is_on("skip_s3_checksum", &[]) && (self.custom_s3().is_none() || backend_sends_them)
    }

    fn is_the_backends_service(&self) -> bool {
        self.settings.kind == "s3" && !self.address.parameters.contains_key("endpoint")
    }

    fn custom_s3(&self) -> Option<String> {
        self.address.parameters.get("endpoint").cloned().or(self.custom("s3", "endpoint"))
    }

    /// `old_setting` is the name from before the `endpoints` block.
    fn custom(&self, service: &str, old_setting: &str) -> Option<String> {
        let name = service.to_uppercase();
        let variables = [&*format!("AWS_ENDPOINT_URL_{name}"), &*format!("AWS_{name}_ENDPOINT")];
        let for_this_service = self
            .settings
            .block("endpoints")
            .text(service, &[])
            .or(self.settings.text(old_setting, &variables));
        if self.is_on("ignore_configured_endpoint_urls") {
            return for_this_service;
        }
        for_this_service.or(self.settings.variable(&["AWS_ENDPOINT_URL"])).or(self.profiles.endpoint(service))
    }

    fn fips_suffix(&self) -> &'static str {
        if self.is_on("use_fips_endpoint") { "-fips" } else { "" }
    }

    fn is_dual_stack(&self) -> bool {
        self.is_on("use_dualstack_endpoint")
    }

    /// For a switch that has the same name as a setting, a variable and a profile's value.
    fn is_on(&self, name: &str) -> bool {
        self.settings.is_on(name, &[&format!("AWS_{}", name.to_uppercase())])
            || self.profiles.selected().get(name).is_some_and(|value| value.eq_ignore_ascii_case("true"))
    }
}

fn domains(region: &str) -> (&'static str, &'static str) {
    let partition = PARTITIONS.iter().find(|(start, ..)| region.starts_with(start));
    partition.map_or(("", ""), |&(_, domain, dual_stack_domain)| (domain, dual_stack_domain))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::store::address::Cloud;
    use serde_json::json;

    #[test]
    fn the_hosts_are_those_that_the_backend_uses() {
        for (config, s3, sts) in [
            (json!({"region": "eu-west-1"}), "b.s3.eu-west-1.amazonaws.com", "sts.eu-west-1.amazonaws.com"),
            (
                json!({"region": "cn-north-1", "sts_region": "cn-northwest-1", "use_path_style": true}),
                "s3.cn-north-1.amazonaws.com.cn/b",
                "sts.cn-northwest-1.amazonaws.com.cn",
            ),
            (
                json!({"region": "us-gov-west-1", "use_fips_endpoint": true}),
                "b.s3-fips.us-gov-west-1.amazonaws.com",
                "sts.us-gov-west-1.amazonaws.com",
            ),
            (
                json!({"region": "us-east-2", "use_fips_endpoint": true, "use_dualstack_endpoint": true}),
                "b.s3-fips.dualstack.us-east-2.amazonaws.com",
                "sts-fips.us-east-2.api.aws",
            ),
            (json!({"endpoints": {"s3": "s3.example", "sts": "sts.example"}}), "b.s3.example", "sts.example"),
            (json!({"endpoint": "127.0.0.1:9000", "sts_endpoint": "old"}), "127.0.0.1:9000/b", "old"),
        ] {
            let (prefix, parameters) = Default::default();
            let address = BucketAddress { cloud: Cloud::S3, bucket: "b".into(), prefix, parameters };
            let settings = Settings::for_test("s3", config, &[]);
            let profiles = Profiles::for_test(&settings, "", "");
            let endpoints = Endpoints { address: &address, settings: &settings, profiles: &profiles };
            assert_eq!(endpoints.bucket_url().unwrap(), format!("https://{s3}"));
            assert_eq!(endpoints.sts().unwrap().url, format!("https://{sts}/"));
        }
    }
}
