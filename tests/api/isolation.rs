//! Two engines in one process know nothing of each other.

use std::sync::{Arc, Mutex};

use trq::{Engine, ErrorKind};

use super::{is_error, run};
use crate::support::Folder;

#[test]
fn a_secret_of_one_engine_is_not_hidden_in_the_messages_of_another() {
    // Setting a variable is unsafe beside other tests' threads, so the secret is one that is already set.
    let path = std::env::var("PATH").unwrap();
    let with_secret = Engine::new().compile("from range(1) | map m = int(env('PATH'))").unwrap();

    let other = Engine::new().param("text", &path);
    let start_of_path: String = path.chars().take(10).collect();
    is_error(other.compile("param text: int; from range($text)"), ErrorKind::Program, &[&format!("{path:?}")]);

    let error = with_secret.run().unwrap_err().to_string();
    assert!(error.contains("(secret)") && !error.contains(&start_of_path), "{error}");
}

#[test]
fn one_engine_writing_to_a_device_does_not_stop_the_restart_of_another() {
    run(&Engine::new(), "from range(1) | into csv('/dev/zero')").unwrap();

    let folder = Folder::new();
    let row = format!("1,{}\n", "x".repeat(4000));
    folder.write("in.csv", format!("a,pad\n{}0.5,x\n", row.repeat(300)));
    let messages = Arc::new(Mutex::new(String::new()));
    let listened = messages.clone();
    let other = Engine::new()
        .param("path", folder.path().join("in.csv").display())
        .on_message(move |message| listened.lock().unwrap().push_str(message));
    assert_eq!(run(&other, "param path; from csv($path) | aggregate sum(a)").unwrap(), "300.5");
    assert!(messages.lock().unwrap().contains("starting again"));

    // Its own writing does stop it.
    let both = "param path; from range(1) | into csv('/dev/zero'); from csv($path) | aggregate sum(a)";
    is_error(run(&other, both), ErrorKind::Run, &["in.csv:302"]);

    // So do rows that the caller has taken, which it would be given twice.
    let both =
        "param path; from range(3) | aggregate count(); from csv($path) | aggregate sum(a) | into csv($path + '.out')";
    is_error(run(&other, both), ErrorKind::Run, &["in.csv:302"]);
}
