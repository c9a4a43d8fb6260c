//! Gathers a cloud's settings, and makes the `object_store` client that signs with them.
//!
//! Left to itself, `object_store` asks the cloud's instance service whenever it finds no credentials. Unless the
//! user wants that, such a client is given empty credentials and told not to sign, so it has no way to ask.

use std::collections::BTreeMap;
use std::env;
use std::path::Path;
use std::sync::Arc;

use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey, AwsCredential};
use object_store::azure::{AzureConfigKey, AzureCredential, MicrosoftAzureBuilder};
use object_store::gcp::{GcpCredential, GoogleCloudStorageBuilder, GoogleConfigKey};
use object_store::{ObjectStore, RetryConfig, StaticCredentialProvider};
use slidegate_core::{Error, Result};

use super::transport::Transport;
use crate::StorageOptions;
use crate::address::Cloud;

/// The sets of settings with which each builder finds credentials before it comes to an instance service.
const CREDENTIALS: [&[&str]; 14] = [
    &["aws_access_key_id"],
    &["aws_secret_access_key"],
    &["aws_web_identity_token_file", "aws_role_arn"],
    &["google_service_account"],
    &["google_service_account_key"],
    &["google_application_credentials"],
    &["google_bearer_token"],
    &["azure_storage_account_key"],
    &["azure_storage_sas_key"],
    &["azure_storage_token"],
    &["azure_storage_client_id", "azure_storage_tenant_id", "azure_storage_client_secret"],
    &["azure_storage_client_id", "azure_storage_tenant_id", "azure_federated_token_file"],
    &["azure_use_azure_cli"],
    &["azure_storage_use_emulator"],
];

/// Everything that a bucket's client is made from. It has no `Debug`, since it holds secrets.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Settings {
    cloud: Cloud,
    bucket: String,
    /// Under `object_store`'s own name for each.
    values: BTreeMap<String, String>,
    asks_instance_service: bool,
}

impl Cloud {
    fn prefix(self) -> &'static str {
        match self {
            Self::S3 => "aws_",
            Self::Google => "google_",
            Self::Azure => "azure_",
        }
    }

    /// The one name of a setting that has several.
    fn own_name(self, name: &str) -> Option<String> {
        match self {
            Self::S3 => name.parse().ok().map(|key: AmazonS3ConfigKey| key.as_ref().to_owned()),
            Self::Google => name.parse().ok().map(|key: GoogleConfigKey| key.as_ref().to_owned()),
            Self::Azure => name.parse().ok().map(|key: AzureConfigKey| key.as_ref().to_owned()),
        }
    }
}

fn is_credential(name: &str) -> bool {
    name == "aws_session_token" || CREDENTIALS.iter().any(|set| set.last() == Some(&name))
}

fn has_credentials(values: &BTreeMap<String, String>) -> bool {
    let is_set = |name: &&str| match (*name, values.get(*name)) {
        ("azure_use_azure_cli" | "azure_storage_use_emulator", Some(value)) => {
            matches!(&*value.to_ascii_lowercase(), "1" | "true")
        }
        (_, value) => value.is_some(),
    };
    CREDENTIALS.iter().any(|set| set.iter().all(is_set))
}

impl Settings {
    pub fn gather(cloud: Cloud, bucket: &str, options: &StorageOptions) -> Result<Self> {
        let mut given = BTreeMap::new();
        for (name, value) in &options.cloud {
            let clouds = [Cloud::S3, Cloud::Google, Cloud::Azure];
            if clouds.iter().all(|cloud| cloud.own_name(name).is_none()) {
                return Err(Error::request(format!("`{name}` is not a setting of any cloud")));
            }
            given.extend(cloud.own_name(name).map(|name| (name, value.clone())));
        }
        let mut values = BTreeMap::new();
        for (name, value) in env::vars_os().filter(|(_, value)| !value.is_empty()) {
            let name = name.to_string_lossy().to_ascii_lowercase();
            let own = Some(name).filter(|name| name.starts_with(cloud.prefix()));
            values.extend(own.and_then(|name| cloud.own_name(&name)).zip(value.into_string().ok()));
        }
        // The caller's key is not mixed with the environment's token, nor its endpoint overruled.
        if has_credentials(&given) {
            values.retain(|name, _| !is_credential(name));
        }
        if given.contains_key("aws_endpoint") {
            values.remove("aws_endpoint_url_s3");
        }
        values.extend(given);
        if cloud == Cloud::Azure && !values.contains_key("azure_storage_account_name") {
            return Err(Error::request(
                "an az:// address needs the account's name, in AZURE_STORAGE_ACCOUNT_NAME",
            ));
        }
        let asks_instance_service = options.asks_instance_service()?;
        Ok(Self { cloud, bucket: bucket.to_owned(), values, asks_instance_service })
    }

    pub fn is_anonymous(&self) -> bool {
        let gcloud_login = env::var_os("HOME")
            .map(|home| Path::new(&home).join(".config/gcloud/application_default_credentials.json"));
        let is_logged_in = self.cloud == Cloud::Google && gcloud_login.is_some_and(|file| file.exists());
        !(has_credentials(&self.values) || is_logged_in || self.asks_instance_service)
    }

    /// Tells this bucket from one of the same name on another server or account.
    pub fn server(&self) -> String {
        let names = ["aws_endpoint", "aws_endpoint_url_s3", "google_base_url", "azure_storage_endpoint"];
        let place = names.iter().chain(&["azure_storage_account_name"]).map(|name| self.values.get(*name));
        format!("{:?} {:?} {}", self.cloud, place.collect::<Vec<_>>(), self.bucket)
    }

    /// The same settings for another region of S3, unless they are for that one.
    pub fn in_region(&self, region: &str) -> Option<Self> {
        let stated = self.values.get("aws_region").or(self.values.get("aws_default_region"));
        (self.cloud == Cloud::S3 && stated.map_or("us-east-1", String::as_str) != region).then(|| {
            let mut moved = self.clone();
            moved.values.insert("aws_region".to_owned(), region.to_owned());
            moved
        })
    }

    pub fn client(&self) -> Result<Arc<dyn ObjectStore>> {
        // The builder's own message can quote a key.
        self.build().map_err(|_| {
            let names: Vec<_> = self.values.keys().map(String::as_str).collect();
            Error::request(format!(
                "the cloud's settings are incomplete, or one is not valid; those that are set are: {}",
                names.join(", ")
            ))
        })
    }

    fn build(&self) -> object_store::Result<Arc<dyn ObjectStore>> {
        // Its retries sleep on a Tokio runtime, and there is none.
        let no_retries = RetryConfig { max_retries: 0, ..RetryConfig::default() };
        let is_anonymous = self.is_anonymous();
        Ok(match self.cloud {
            Cloud::S3 => {
                let mut builder =
                    AmazonS3Builder::new().with_http_connector(Transport).with_retry(no_retries);
                for (name, value) in &self.values {
                    builder = builder.with_config(name.parse()?, value);
                }
                if is_anonymous {
                    let none =
                        AwsCredential { key_id: String::new(), secret_key: String::new(), token: None };
                    builder = builder
                        .with_skip_signature(true)
                        .with_credentials(Arc::new(StaticCredentialProvider::new(none)));
                }
                Arc::new(builder.with_bucket_name(&self.bucket).build()?)
            }
            Cloud::Google => {
                let mut builder =
                    GoogleCloudStorageBuilder::new().with_http_connector(Transport).with_retry(no_retries);
                for (name, value) in &self.values {
                    builder = builder.with_config(name.parse()?, value);
                }
                if is_anonymous {
                    let none = GcpCredential { bearer: String::new() };
                    builder = builder
                        .with_skip_signature(true)
                        .with_credentials(Arc::new(StaticCredentialProvider::new(none)));
                }
                Arc::new(builder.with_bucket_name(&self.bucket).build()?)
            }
            Cloud::Azure => {
                let mut builder =
                    MicrosoftAzureBuilder::new().with_http_connector(Transport).with_retry(no_retries);
                for (name, value) in &self.values {
                    builder = builder.with_config(name.parse()?, value);
                }
                if is_anonymous {
                    let none = AzureCredential::BearerToken(String::new());
                    builder = builder
                        .with_skip_signature(true)
                        .with_credentials(Arc::new(StaticCredentialProvider::new(none)));
                }
                Arc::new(builder.with_container_name(&self.bucket).build()?)
            }
        })
    }
}

#[test]
fn the_names_of_credentials_are_the_ones_that_object_store_gives() {
    for name in CREDENTIALS.into_iter().flatten() {
        let cloud = [Cloud::S3, Cloud::Google, Cloud::Azure]
            .into_iter()
            .find(|cloud| name.starts_with(cloud.prefix()));
        assert_eq!(cloud.unwrap().own_name(name).as_deref(), Some(*name));
    }
}
