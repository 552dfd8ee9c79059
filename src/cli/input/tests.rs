use serde_json::{Value, json};

use super::*;

const POLICY: &str = "\
apiVersion: sync.entigo.com/v1alpha1
kind: SyncPolicy
metadata: {name: a}
spec:
  controlPlane: {kubeconfigSecretRef: {name: remote}}
  kinds:
    - apiVersion: v1
      kind: ConfigMap
      modes: [full]
  namespaces: {include: [team-a]}
";
const SECRET: &str = "apiVersion: v1\nkind: Secret\nmetadata: {name: s}\nstringData: {y: hunter2, 1: .inf}\n";

fn policies(bytes: impl AsRef<[u8]>) -> Result<Vec<Value>, String> {
    Ok(parse("f", bytes.as_ref())?.into_iter().map(|manifest| json!(manifest.policy)).collect())
}

#[test]
fn every_form_that_kubectl_takes_gives_the_same_policy() {
    let expected: SyncPolicy = serde_saphyr::from_str(POLICY).unwrap();
    let object = json!(expected);
    let wide = |unit: fn(u16) -> [u8; 2]| format!("\u{feff}{POLICY}").encode_utf16().flat_map(unit).collect();
    let other = json!({"apiVersion": "v1", "kind": "ConfigMap", "data": {"a": "😀"}});
    let forms: Vec<Vec<u8>> = vec![
        format!("# a comment\n---\n{SECRET}---\n\n---\n{POLICY}...\n").into(),
        POLICY.replace('\n', "\r\n").into(),
        format!("\u{feff}{POLICY}").into(),
        wide(u16::to_le_bytes),
        wide(u16::to_be_bytes),
        POLICY
            .replace("{name: a}", "&m {name: a}")
            .replace("{name: remote}", "{<<: *m, name: remote}")
            .into(),
        format!("{POLICY}  orphans:\nstatus: {{anything: 1}}\n").into(),
        format!("{object:#}").replace("  ", "\t").replace('/', "\\/").into(),
        format!("{other}\n---\n{object}\n---\n{other}").replace('😀', "\\ud83d\\ude00").into(),
        json!({"apiVersion": "v1", "kind": "List", "items": [other, object]}).to_string().into(),
    ];
    for form in forms {
        assert_eq!(policies(&form), Ok(vec![object.clone()]), "{}", String::from_utf8_lossy(&form));
    }
}

#[test]
fn a_mistake_is_named_with_its_line() {
    let cases = [
        ("modes:", "mode:", "f:9: spec.kinds[0].mode is not a field; did you mean modes?"),
        ("kinds:", "Kinds:", "f:6: spec.Kinds is not a field; did you mean kinds?"),
        ("{name: a}", "{name: a, lables: {}}", "f:3: metadata.lables is not a field; did you mean labels?"),
        (
            "{name: a}",
            "{name: A}",
            "f:3: metadata.name is \"A\", and must match ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$",
        ),
        ("{name: a}", "{}", "f:3: metadata.name is missing"),
        (
            "[full]",
            "[Full]",
            "f:9: spec.kinds[0].modes[0] is wrong: unknown variant `Full`, expected `full` or `observed`",
        ),
        (
            "[full]",
            "full",
            "f:9: spec.kinds[0].modes is wrong: invalid type: string \"full\", expected a sequence",
        ),
        ("[full]", "[]", "f:9: spec.kinds[0].modes has 0 items, and the least is 1"),
        (
            "[team-a]",
            "[no]",
            "f:10: spec.namespaces.include[0] is wrong: invalid type: boolean `false`, expected a string",
        ),
        (
            "ConfigMap",
            "Config Map",
            "f:8: spec.kinds[0].kind is \"Config Map\", and must match ^[A-Za-z][-A-Za-z0-9]*$",
        ),
        (
            "SyncPolicy",
            "SyncPolcy",
            "f:2: sync.entigo.com/v1alpha1 has no kind \"SyncPolcy\"; did you mean SyncPolicy?",
        ),
        (
            "SyncPolicy",
            "SyncPolicyset",
            "f:2: sync.entigo.com/v1alpha1 has no kind \"SyncPolicyset\"; did you mean SyncPolicySet?",
        ),
        (
            "SyncPolicy",
            "Policy",
            "f:2: sync.entigo.com/v1alpha1 has no kind \"Policy\"; did you mean SyncPolicy or SyncPolicySet or SyncFanOut?",
        ),
        (
            "v1alpha1\nkind: SyncPolicy",
            "v1\nkind: SyncPolicySet",
            "f:1: SyncPolicySet is not in \"sync.entigo.com/v1\"; did you mean sync.entigo.com/v1alpha1?",
        ),
        (
            "entigo.com/v1alpha1\nkind: SyncPolicy",
            "entgo.com/v1alpha1\nkind: SyncPolicySet",
            "f:1: SyncPolicySet is not in \"sync.entgo.com/v1alpha1\"; did you mean sync.entigo.com/v1alpha1?",
        ),
        (
            "v1alpha1",
            "v1",
            "f:1: SyncPolicy is not in \"sync.entigo.com/v1\"; did you mean sync.entigo.com/v1alpha1?",
        ),
        ("kind: SyncPolicy\n", "", "f:1: this is not a Kubernetes object: it needs apiVersion and kind"),
    ];
    for (right, wrong, expected) in cases {
        assert_eq!(policies(POLICY.replace(right, wrong)), Err(expected.into()));
    }
}

#[test]
fn lines_count_from_the_start_of_the_file() {
    let mistyped = POLICY.replace("modes", "mode");
    let object: Value = serde_saphyr::from_str(&mistyped).unwrap();
    let list = json!({"apiVersion": "v1", "kind": "List", "items": [object]});
    for text in [
        format!("{SECRET}---\n{mistyped}"),
        format!(
            "---\n# nothing\n---\n{}--- &root\n# a comment\n{mistyped}",
            POLICY.replace("      modes: [full]\n", "")
        ),
        format!("{{\"apiVersion\": \"v1\",\n\"kind\": \"A\"}}\n---\n{list:#}"),
    ] {
        let line = text.lines().position(|line| line.contains("mode")).unwrap() + 1;
        assert!(policies(&text).unwrap_err().starts_with(&format!("f:{line}: ")), "{text}");
    }
}

#[test]
fn a_syntax_error_quotes_no_value() {
    for broken in ["\"hunter2", "hunter2: a: b", "!!int hunter2", "!!binary hunter2", "*hunter2", "[hunter2"]
    {
        let error =
            policies(format!("apiVersion: v1\nkind: Secret\nstringData:\n  key: {broken}\n")).unwrap_err();
        assert!(error.starts_with("f:") && !error.contains("hunter2"), "{error}");
    }
}

#[test]
fn a_second_json_object_is_never_dropped_in_silence() {
    let object = json!(serde_saphyr::from_str::<SyncPolicy>(POLICY).unwrap());
    let error = policies(format!("{object}\n{object}\n")).unwrap_err();
    assert!(error.starts_with("f:2: ") && error.contains("---"), "{error}");
}

#[test]
fn input_over_a_limit_is_refused() {
    let bomb = (1..12).fold("a0: &a0 [x]\n".to_owned(), |text, level| {
        format!("{text}a{level}: &a{level} [{}]\n", format!("*a{}, ", level - 1).repeat(9))
    });
    let cases = [
        (" ".repeat(9 << 20), "over 8 MiB"),
        (format!("a: {}", "[".repeat(100_000)), "100 levels"),
        (format!("{}1{}", "{\"a\":".repeat(100_000), "}".repeat(100_000)), "100 levels"),
        ("- ".repeat(100_000), "100 levels"),
        (bomb, "1000000 values"),
        (format!("a: &a {}\nb: [{}]", "x".repeat(1 << 20), "*a,".repeat(10_000)), "32 MiB of text"),
        ("{}\n---\n".repeat(100_000), "not a Kubernetes object"),
        (format!("{POLICY}status: [{}]", "1,".repeat(100_000)), "over 100000 values"),
    ];
    for (text, expected) in cases {
        // Input is read on the main thread, whose stack is larger than a test's.
        let reader = std::thread::Builder::new().stack_size(8 << 20).spawn(|| policies(text)).unwrap();
        let error = reader.join().unwrap().unwrap_err();
        assert!(error.contains(expected), "{error}");
    }
}

#[test]
fn a_typed_list_lends_its_type_to_its_items_without_copying_a_long_one() {
    let mut item: Value = serde_saphyr::from_str(POLICY).unwrap();
    let api_version = item.as_object_mut().unwrap().remove("apiVersion");
    item.as_object_mut().unwrap().remove("kind");
    let list = json!({"apiVersion": api_version, "kind": "SyncPolicyList", "items": [item]});
    assert_eq!(policies(list.to_string()), policies(POLICY));

    // Copied to every item, this would be 20 GB.
    let long =
        json!({"apiVersion": "x".repeat(1_000_000), "kind": "WList", "items": vec![json!({}); 20_000]});
    assert_eq!(policies(long.to_string()), Ok(Vec::new()));
}

#[test]
fn the_live_fields_that_a_file_lacks_are_named_unless_at_their_defaults() {
    let manifest = |text: &str| parse("f", text.as_bytes()).unwrap().remove(0);
    let namespaces = |more: &str| POLICY.replace("[team-a]", &format!("[team-a], {more}"));
    let with = |line: &str| format!("{POLICY}  {line}\n");
    let cases: [(String, String, &[&str]); 8] = [
        (with("suspend: true"), POLICY.into(), &["spec.suspend"]),
        (with("suspend: true"), with("suspend: false"), &[]),
        (with("suspend: false"), POLICY.into(), &[]),
        (with("takeOverFrom: [a]"), POLICY.into(), &["spec.takeOverFrom"]),
        (with("orphans: {deleteAfter: 1h}"), with("orphans: null"), &[]),
        (with("orphans: {}"), POLICY.into(), &[]),
        (namespaces("createMissing: true"), POLICY.replace("team-a", "team-b"), &[]),
        (namespaces("createMissing: false"), POLICY.into(), &["spec.namespaces.createMissing"]),
    ];
    for (live, file, expected) in cases {
        assert_eq!(manifest(&file).lacks(&manifest(&live).policy), expected, "{live}");
    }
}

#[test]
fn a_repeated_key_is_a_mistake_only_in_a_policy() {
    let other = "{apiVersion: v1, kind: ConfigMap, data: {a: b, a: c}}";
    let policy = json!(serde_saphyr::from_str::<SyncPolicy>(POLICY).unwrap()).to_string();
    let list = |policy: &str| format!("apiVersion: v1\nkind: List\nitems:\n- {other}\n- {policy}\n");
    let cases = [
        (format!("{other}\n---\n{POLICY}"), Ok(1)),
        (list(&policy), Ok(1)),
        (format!("{POLICY}  kinds: []\n"), Err("f:11: spec.kinds is given twice")),
        (list(&policy.replace("false}", "false,\"suspend\":true}")), Err("f:5: spec.")),
        // Without `---`, the policy would pass for a Secret.
        (format!("{POLICY}{SECRET}"), Err("f:12: kind is given twice")),
    ];
    for (text, expected) in cases {
        match (policies(&text), expected) {
            (Ok(read), Ok(count)) => assert_eq!(read.len(), count),
            (Err(error), Err(start)) => {
                assert!(error.starts_with(start) && error.contains("twice"), "{error}")
            }
            (read, _) => panic!("{text}: {read:?}"),
        }
    }
}
