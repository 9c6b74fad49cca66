//! The wire protocol, through SAP's own open-source client.

use std::fs;
use std::path::Path;
use std::process::Command;

use rowlift_testkit::hana::{self, Login, Options, StandIn};
use rowlift_testkit::{Scratch, command};

use super::options;

#[test]
fn saps_client_agrees_with_the_stand_in() {
    let folder = Scratch::new().unwrap();
    let identity = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    let (certificate, key) = (folder.path().join("certificate.pem"), folder.path().join("key.pem"));
    fs::write(&certificate, identity.cert.pem()).unwrap();
    fs::write(&key, identity.signing_key.serialize_pem()).unwrap();
    let plain = StandIn::start(&Options { database: Some("ERP".into()), system_port: Some(0), ..options() }).unwrap();
    let secure =
        Options { login: Login::ScramSha256, tls_cert: Some(certificate.clone()), tls_key: Some(key), ..options() };
    let secure = StandIn::start(&secure).unwrap();

    let mut node = Command::new("node");
    node.arg(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/testkit/hana/hdb.test.js"))
        .env("NODE_PATH", hana::node_client().unwrap().join("node_modules"))
        .env("TENANT_PORT", plain.port().to_string())
        .env("SYSTEM_PORT", plain.system_port().unwrap().to_string())
        .env("TLS_PORT", secure.port().to_string())
        .env("CERTIFICATE", certificate);
    let report = command::output(&mut node).unwrap_or_else(|error| panic!("{error}"));
    assert!(report.contains("pass 8"), "{report}");
}
