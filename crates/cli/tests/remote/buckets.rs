//! Credentials, and the three clouds. Every endpoint and instance service here is a stand-in on loopback.

use std::time::Duration;

use slidegate::StorageOptions;

use crate::common::finish;
use crate::proxy::Fault;
use crate::servers::{KEY_ID, Minio, Nginx, SECRET};
use crate::{assert_same, command, open, path, reader};

#[test]
fn a_bucket_is_read_with_the_environments_key_a_presigned_address_or_none_if_it_is_public() {
    let (minio, local, home) = (Minio::start(), path("svs-jpeg-rgb"), tempfile::tempdir().unwrap());
    let address = minio.put("a b+c%20#1", &local);
    assert_same(&open(minio.presigned("a b+c%20#1", 600)).unwrap(), &local);
    let info = |variables: &[(&str, &str)]| {
        let mut command = command(home.path());
        command
            .env("AWS_ENDPOINT_URL", minio.proxy.url(""))
            .env("AWS_METADATA_ENDPOINT", minio.proxy.url(""));
        finish(command.envs(variables.iter().copied()).args(["info", &address]))
    };
    assert_eq!(info(&[("AWS_ACCESS_KEY_ID", KEY_ID), ("AWS_SECRET_ACCESS_KEY", SECRET)]).0, 0);
    let (status, output) = info(&[]);
    assert!(
        status != 0 && output.contains("403") && output.contains("no credentials were found"),
        "{output}"
    );
    minio.make_public();
    assert_eq!(info(&[]).0, 0);
}

#[test]
fn a_bucket_in_another_region_is_followed() {
    let (minio, local) = (Minio::start(), path("svs-jpeg-rgb"));
    let moved = Fault::Answer("301 Moved Permanently\r\nx-amz-bucket-region: eu-north-1");
    minio.proxy.spoil(move |_, request| (!request.contains("/eu-north-1/")).then_some(moved));
    assert_same(
        &reader(minio.storage().cloud("aws_region", "us-west-2")).open(minio.put("a", &local)).unwrap(),
        &local,
    );
    assert_eq!(minio.proxy.requests().iter().filter(|request| request.contains("/us-west-2/")).count(), 1);
}

#[test]
fn google_and_azure_addresses_are_read_with_their_credentials() {
    let (nginx, local) = (Nginx::start(), path("svs-jpeg-rgb"));
    nginx.put("slides/case/a.svs", &local);
    let endpoint = nginx.proxy.url("").trim_end_matches('/').to_owned();
    let google = StorageOptions::default().cloud("google_base_url", &endpoint);
    let azure = StorageOptions::default().cloud("azure_storage_endpoint", &endpoint);
    let azure = azure.cloud("azure_storage_account_name", "lab").cloud("azure_msi_endpoint", &endpoint);
    for (scheme, storage, sign) in [
        ("gs", google.cloud("google_bearer_token", "t0ken"), "authorization: bearer t0ken"),
        ("az", azure.clone().cloud("azure_storage_account_key", "a2V5"), "authorization: sharedkey lab:"),
        ("az", azure.cloud("azure_storage_sas_token", "?sv=1&sig=s1gned"), "sig=s1gned"),
    ] {
        let before = nginx.proxy.requests().len();
        assert_same(&reader(storage).open(format!("{scheme}://slides/case/a.svs")).unwrap(), &local);
        assert!(nginx.proxy.requests()[before..].iter().all(|request| request.contains(sign)), "{sign}");
    }
}

#[test]
fn the_instance_service_is_asked_only_when_the_user_says_so() {
    let answers = r#"
        location = /latest/api/token { return 200 session; }
        location = /latest/meta-data/iam/security-credentials/ { return 200 role; }
        location = /latest/meta-data/iam/security-credentials/role { return 200
            '{"AccessKeyId": "id", "SecretAccessKey": "key", "Token": "fr0m-instance", "Expiration": "2099-01-01T00:00:00Z"}'; }
        location / { return 200 '{"access_token": "fr0m-instance", "expires_in": 3600, "expires_on": "4070908800"}'; }"#;
    let (storage, instance, home) =
        (Nginx::start(), Nginx::with("", answers, Duration::ZERO), tempfile::tempdir().unwrap());
    storage.put("slides/a.svs", &path("svs-jpeg-rgb"));
    let [endpoint, service] = [&storage, &instance].map(|nginx| format!("127.0.0.1:{}", nginx.proxy.port()));
    let info = |scheme: &str, ask: &str| {
        let mut command = command(home.path());
        for name in ["AWS_ENDPOINT_URL", "GOOGLE_BASE_URL", "AZURE_STORAGE_ENDPOINT"] {
            command.env(name, format!("http://{endpoint}"));
        }
        command
            .env("AWS_METADATA_ENDPOINT", format!("http://{service}"))
            .env("AZURE_MSI_ENDPOINT", format!("http://{service}/token"));
        command.env("GCE_METADATA_HOST", &service).env("GCE_METADATA_IP", &service);
        // A client's identifier alone would choose a managed identity.
        command.env("AZURE_STORAGE_ACCOUNT_NAME", "lab").env("AZURE_CLIENT_ID", "client");
        command
            .env("SLIDEGATE_INSTANCE_CREDENTIALS", ask)
            .args(["info", &format!("{scheme}://slides/a.svs")]);
        let (status, output) = finish(&mut command);
        assert_eq!(status, 0, "{output}");
        storage.proxy.requests().pop().unwrap()
    };
    for scheme in ["s3", "gs", "az"] {
        assert!(!info(scheme, "").contains("authorization"), "{scheme}");
        assert!(!info(scheme, "0").contains("authorization"), "{scheme}");
    }
    assert_eq!(instance.proxy.requests(), [""; 0]);
    for scheme in ["s3", "gs", "az"] {
        assert!(info(scheme, "1").contains("fr0m-instance"), "{scheme}");
    }
}
