//! `entities`, `categorize` and `sentiment`, on the real models. `cargo xtask bench-text` compares them with Python's.

use serde_json::{Value, json};

use crate::harness::{Desk, models_folder};
use crate::web_server::{Reply, WebServer};

const EMBEDDINGS: &str = "sentence-transformers/all-MiniLM-L6-v2";

fn with_texts(texts: &[Option<&str>]) -> Desk {
    let desk = Desk::new();
    desk.put("t.json", texts.iter().zip(1..).map(|(t, id)| json!({"id": id, "t": t})).collect::<Value>().to_string());
    desk
}

fn selected(desk: &Desk, expression: &str) -> Value {
    let printed = desk.copy(&["t.json", "-", "--to", "json", "--select", &format!("{expression} as a")]).succeeds();
    serde_json::from_str::<Vec<Value>>(&printed).unwrap().into_iter().map(|row| row["a"].clone()).collect()
}

#[test]
fn entities_unnest_into_rows_as_the_text_spells_them() {
    let desk = with_texts(&[Some("Zoë Müller leaves Siemens and moves to Kraków"), None, Some(""), Some("it rained")]);
    let lists = selected(&desk, "entities(t)");
    assert_eq!(lists.as_array().unwrap()[1..], [Value::Null, json!([]), json!([])]);
    for sql in [
        "select id, e.text, e.kind from (select id, unnest(entities(t)) as e from src) where e.score > 0.9",
        "select id, e.text, e.kind from src, unnest(entities(t)) as e",
        "select s.id, e.text, e.kind from src s cross join lateral unnest(entities(s.t)) e join src o on o.id = s.id",
        "select id, e.* from src, unnest(entities(src.t)) e",
    ] {
        let printed =
            desk.copy(&["t.json", "-", "--to", "csv", "--jobs", "1", "--sql", sql, "--select", "id,text,kind"]);
        assert_eq!(printed.succeeds(), "id,text,kind\n1,Zoë Müller,PER\n1,Siemens,ORG\n1,Kraków,LOC\n", "{sql}");
    }
    desk.copy(&["t.json", "-", "--sql", "select * from src right join unnest(entities(t)) e on true"])
        .fails_with(&["right after"]);
}

#[test]
fn long_text_is_read_to_its_end() {
    let sentence = "On the next morning it was said that Angela Merkel had gone to Paris. ";
    let desk = with_texts(&[Some(&(sentence.repeat(40) + "She now works for Siemens."))]);
    let found = selected(&desk, "entities(t)");
    let names: Vec<&str> = found[0].as_array().unwrap().iter().map(|entity| entity["text"].as_str().unwrap()).collect();
    assert_eq!((names.iter().filter(|name| **name == "Paris").count(), names.last()), (40, Some(&"Siemens")));

    let turning =
        "The bank raised its interest rates. ".repeat(40) + &"The striker scored a goal in the match. ".repeat(160);
    assert_eq!(selected(&with_texts(&[Some(&turning)]), "categorize(t, 'banking, football')"), json!(["football"]));
}

#[test]
fn categories_are_the_users_own_labels() {
    let desk =
        with_texts(&[Some("Striker scores twice in cup final"), Some("Shares fall as profits shrink"), Some(" ")]);
    for labels in
        ["['sport', 'finance', 'weather']", "'sport, finance'", "['sport = football, tennis', 'finance = stocks']"]
    {
        assert_eq!(selected(&desk, &format!("categorize(t, {labels})")), json!(["sport", "finance", null]));
    }
    let by_row = "categorize(t, case id when 1 then ['cooking', 'football'] end)";
    assert_eq!(selected(&desk, by_row), json!(["football", null, null]));
}

#[test]
fn sentiment_filters_rows_and_does_not_depend_on_their_neighbours() {
    let texts = [Some("A wonderful, moving film"), Some("Dull, slow and far too long"), Some("The train left at noon")];
    let desk = with_texts(&texts);
    let flags = ["--where", "sentiment(t) = 'negative' and id < 3", "--select", "id"];
    assert_eq!(desk.copy(&[&["t.json", "-", "--to", "csv"], &flags[..]].concat()).succeeds(), "id\n2\n");
    let scores = selected(&desk, "sentiment_score(t)");
    assert!(scores[0].as_f64() > Some(0.99) && scores[1].as_f64() < Some(-0.99), "{scores}");
    assert_eq!(selected(&with_texts(&texts[2..]), "sentiment_score(t)")[0], scores[2]);
}

#[test]
fn html_becomes_the_words_that_a_browser_shows() {
    let html = "<style>p {}</style><p>Tom &amp;\n <a href='x'>Jerry</a></p><!-- no -->1 < 2<br/><ann@example.org>";
    assert_eq!(
        selected(&with_texts(&[Some(html), None]), "strip_html(t)"),
        json!(["Tom & Jerry\n1 < 2\n<ann@example.org>", null])
    );
}

/// The files of the real model, each with its name.
fn embedding_files() -> Vec<(&'static str, Vec<u8>)> {
    selected(&with_texts(&[Some("a")]), "categorize(t, 'b')");
    let cache = models_folder().join(format!("models--{}", EMBEDDINGS.replace('/', "--")));
    let folder = cache.join("snapshots").join(std::fs::read_to_string(cache.join("refs/main")).unwrap());
    ["config.json", "tokenizer.json", "model.safetensors"]
        .map(|name| (name, std::fs::read(folder.join(name)).unwrap()))
        .into()
}

#[test]
fn a_text_is_analysed_once_for_each_model() {
    let desk = with_texts(&[Some("Heavy rain and strong winds")]);
    embedding_files().into_iter().for_each(|(name, bytes)| _ = desk.put(&format!("mine/{name}"), bytes));
    let call = "categorize(t, 'sport, weather', 'mine')";
    assert_eq!(selected(&desk, call), json!(["weather"]));
    // The weights are now useless, and look as they did.
    let spoil = "cd mine; touch -r model.safetensors old; printf garbage! 1<> model.safetensors; touch -r old model.safetensors";
    desk.shell(spoil).succeeds();
    assert_eq!(selected(&desk, call), json!(["weather"]));
    desk.copy(&["t.json", "-", "--select", "categorize(t || '!', 'sport, weather', 'mine')"]).fails_with(&["damaged"]);
    desk.shell("touch mine/model.safetensors").succeeds();
    desk.copy(&["t.json", "-", "--select", call]).fails_with(&["the model mine", "damaged"]);
}

#[test]
fn a_model_is_downloaded_whole_and_once_and_its_token_stays_with_the_hub() {
    let (desk, hub, storage) = (with_texts(&[Some("Heavy rain")]), WebServer::start(), WebServer::start());
    let commit = "ab".repeat(20);
    for (name, bytes) in embedding_files() {
        let moved = Reply::status(302).with("location", &storage.put(&format!("/{name}"), Reply::ok(bytes)));
        for revision in ["main", &commit] {
            hub.put(&format!("/me/mini/resolve/{revision}/{name}"), moved.clone().with("x-repo-commit", &commit));
        }
    }
    let run = |variables: &str, expression: &str| {
        let variables = format!("HF_ENDPOINT={} HF_HUB_CACHE=hub HF_TOKEN=hush {variables}", hub.url(""));
        desk.shell(&format!(
            "{variables} rowlift copy t.json - --to csv --rejects bad.csv --select \"{expression} as a\""
        ))
    };
    let call = "categorize(t, 'sport, weather', 'me/mini')";
    assert_eq!(run("", "upper(t)").succeeds(), "a\nHEAVY RAIN\n");
    run("HF_HUB_OFFLINE=1", call).fails_with(&["me/mini", "HF_HUB_OFFLINE"]);
    assert!(hub.requests().is_empty());
    run("", "sentiment(t, 'me/none')").fails_with(&["me/none", "404", "check the name"]);

    storage.first([Reply::ok(""), Reply::ok("{").cut_short()]);
    assert_eq!(run("", call).succeeds(), "a\nweather\n");
    assert!(hub.requests().iter().all(|request| request.headers["authorization"] == "Bearer hush"));
    assert!(storage.requests().iter().all(|request| !request.headers.contains_key("authorization")));
    assert_eq!(run("", "categorize('A goal', 'sport, weather', 'me/mini')").succeeds(), "a\nsport\n");
    assert!(hub.requests().is_empty());

    run("", "entities(t, 'me/mini')").fails_with(&["BertModel", "token classification"]);
    run("", "entities(t, '../up')").fails_with(&["neither a folder"]);
    run("", "entities(t, t)").fails_with(&["constant"]);
    run("", "categorize(t)").fails_with(&["write categorize(text, labels, [model])"]);
}

#[test]
fn a_text_past_the_limit_is_a_rejected_row() {
    let desk = with_texts(&[Some(&"word ".repeat(300_000)), Some("Rain")]);
    let flags = ["--select", "id, categorize(t, 'sport, weather') as a", "--rejects", "bad.csv"];
    assert_eq!(desk.copy(&[&["t.json", "-", "--to", "csv"], &flags[..]].concat()).succeeds(), "id,a\n2,weather\n");
    assert!(desk.text("bad.csv").contains("1048576 bytes"));
}
