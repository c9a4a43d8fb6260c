//! A slide at an address is the slide on disk.

use std::process::Command;
use std::time::Duration;

use slidegate::{ErrorClass, ErrorKind, Options, Reader, RouteName, StorageOptions};

use crate::common::{self, cases, finish};
use crate::servers::{Minio, Nginx};
use crate::{assert_same, command, one_patch, open, path, reader};

fn is_ours(slide: &std::path::Path) -> bool {
    slidegate_formats::open(slide, Default::default()).is_ok_and(|opened| opened.container().is_some())
}

#[test]
fn every_generated_slide_is_the_same_over_http_and_s3() {
    let (nginx, minio) = (Nginx::start(), Minio::start());
    let (reader, mut compared) = (reader(minio.storage()), 0);
    for entry in common::readable() {
        let local = path(&entry.name);
        if is_ours(&local) {
            assert_same(&reader.open(nginx.put(&entry.name, &local)).unwrap(), &local);
            assert_same(&reader.open(minio.put(&entry.name, &local)).unwrap(), &local);
            compared += 1;
        }
    }
    assert!(compared > 70, "{compared}");
}

#[test]
#[ignore = "needs SLIDEGATE_FIXTURES"]
fn outside_cases_are_the_same_over_http_and_s3() {
    let Some(folder) = cases::folder() else { return };
    let (nginx, minio) = (Nginx::start(), Minio::start());
    let (web, bucket) = (nginx.put("all", &folder), minio.put("all", &folder));
    let (reader, mut compared) = (reader(minio.storage()), 0);
    for case in cases::load(&folder).iter().filter(|case| is_ours(&case.path)) {
        let regions: Vec<_> = case.regions.iter().map(|(region, _)| *region).collect();
        let right = open(&case.path).unwrap().read(&regions).unwrap().pixels;
        for root in [&web, &bucket] {
            let slide = reader
                .open(format!("{root}/{}", case.path.strip_prefix(&folder).unwrap().display()))
                .unwrap();
            assert!(slide.read(&regions).unwrap().pixels == right, "{slide:?}");
            assert_same(&slide, &case.path);
        }
        compared += 1;
    }
    println!("{compared} slides were compared");
    assert!(compared > 0);
}

#[test]
fn a_series_opens_by_its_folder_or_by_any_file_and_alone_where_nothing_lists_it() {
    let (nginx, minio, local) = (Nginx::start(), Minio::start(), path("dicom-pyramid"));
    let is_level = |file: &std::path::PathBuf| file.extension().is_some() && open(file).is_ok();
    let file = slidegate_storage::list(&local).unwrap().into_iter().find(is_level).unwrap();
    let name = file.file_name().unwrap().display();
    for folder in [nginx.put("case 1/Ö+2", &local), minio.put("case 1/Ö+2", &local)] {
        for address in [folder.clone(), format!("{folder}/"), format!("{folder}/{name}")] {
            assert_same(&reader(minio.storage()).open(address).unwrap(), &local);
        }
    }

    let (closed, single) = (Nginx::with("", "", Duration::ZERO), path("dicom-jpeg"));
    let files = slidegate_storage::list(&single).unwrap().into_iter();
    let file = files.max_by_key(|file| file.metadata().unwrap().len()).unwrap();
    minio.put("single/0.dcm", &file);
    for address in [closed.put("single/0.dcm", &file), minio.presigned("single/0.dcm", 600)] {
        let slide = open(address).unwrap();
        assert!(slide.info().warnings[0].contains("opened alone"), "{:?}", slide.info().warnings);
        assert!(one_patch(&slide).unwrap() == one_patch(&open(&single).unwrap()).unwrap());
    }
}

#[test]
fn redirects_and_logins_are_followed_and_an_empty_file_is_bad_data() {
    let directives = "location = /moved { return 302 /private/a; }
        location /private/ { if ($http_authorization != 'Basic bWU6U0VDUkVU') { return 401; } }
        location = /latest/ { return 307 /a; }";
    let (nginx, local) = (Nginx::with("", directives, Duration::ZERO), path("svs-jpeg-rgb"));
    let private = nginx.put("private/a", &local);
    nginx.put("a", &local);
    assert!(open(&private).unwrap_err().to_string().contains("401"));
    assert_same(&open(private.replace("//", "//me:SECRET@")).unwrap(), &local);
    assert_same(&open(nginx.proxy.url("latest/")).unwrap(), &local);
    // What `Path` and `pathlib` make of an address.
    assert_same(&open(nginx.proxy.url("a").replace("//", "/")).unwrap(), &local);

    std::fs::write(nginx.file("empty.svs"), []).unwrap();
    assert!(open(nginx.proxy.url("empty.svs")).unwrap_err().is_bad_data());
}

#[test]
fn what_only_openslide_reads_says_to_copy_the_file() {
    let nginx = Nginx::start();
    std::fs::write(nginx.file("a.vms"), "[Virtual Microscope Specimen]\n").unwrap();
    let error = open(nginx.proxy.url("a.vms")).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::ContainerUnsupported);
    let named =
        Reader::new(Options::default().route(RouteName::OpenSlide).storage(StorageOptions::default()));
    let mistake = named.open(nginx.put("a.svs", &path("svs-jpeg-rgb"))).unwrap_err();
    assert_eq!(mistake.class(), ErrorClass::Caller);
    for message in [error.to_string(), mistake.to_string()] {
        assert!(message.contains("OpenSlide") && message.contains("copy the file"), "{message}");
    }
}

#[test]
fn the_commands_read_over_https_from_a_server_that_is_trusted() {
    let home = tempfile::tempdir().unwrap();
    let file = |name: &str| home.path().join(name);
    let request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -days 2 -subj /CN=test \
                   -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE -keyout key -out cert";
    assert_eq!(finish(Command::new("openssl").args(request.split(' ')).current_dir(&home)).0, 0);
    let keys =
        format!("ssl_certificate {}; ssl_certificate_key {};", file("cert").display(), file("key").display());
    let (nginx, local) = (Nginx::with("ssl", &keys, Duration::ZERO), path("svs-jpeg-rgb"));
    nginx.put("data/0d3f", &local);
    let address = format!("https://127.0.0.1:{}/data/0d3f?token=SECRET", nginx.port());

    let (status, output) = finish(command(home.path()).args(["info", &address]));
    assert!(status != 0 && output.contains("certificate") && !output.contains("SECRET"), "{output}");

    let trusting = || {
        let mut command = command(home.path());
        command.env("SSL_CERT_FILE", file("cert"));
        command
    };
    let (status, output) = finish(trusting().args(["info", "--json", &address]));
    assert!(status == 0 && output.contains("aperio") && !output.contains("SECRET"), "{output}");
    let region = "--x 100 --y 100 --width 200 --height 200 --out".split(' ');
    assert_eq!(
        finish(trusting().args(["read", &address]).args(region).arg(file("out.png"))),
        (0, String::new())
    );
    assert!(common::read_png(&file("out.png")) == one_patch(&open(local).unwrap()).unwrap());
}
