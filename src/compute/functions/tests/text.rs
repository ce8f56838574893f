use super::super::Function::*;
use super::*;

fn random_texts(seed: u64, alphabet: &str, longest: usize) -> Vec<String> {
    let (mut random, letters) = (fastrand::Rng::with_seed(seed), alphabet.chars().collect::<Vec<_>>());
    (0..300).map(|_| (0..random.usize(..=longest)).map(|_| letters[random.usize(..letters.len())]).collect()).collect()
}

#[test]
fn words_and_case_agree_with_the_standard_library() {
    let alphabets =
        ["aB \t\n\x0b\x0c\r\x08\x0e\x1f!", "abcdefghijklmnopqrstuvwxyZ ", "aÉßİΣ’ ", "a\u{a0}\u{2003}\u{85} "];
    let mut lines: Vec<String> = alphabets.iter().flat_map(|alphabet| random_texts(2, alphabet, 200)).collect();
    lines.extend([63, 64, 65, 128, 200].map(|length| "x".repeat(length)));
    let column = [lines.iter().map(|line| text(line)).collect()];
    let expect = |of: fn(&str) -> Typed| lines.iter().map(|line| of(line).0).collect::<Vec<_>>();
    let words = expect(|line| texts(&line.split_whitespace().collect::<Vec<_>>()));
    assert_eq!(over_rows(named("split"), &column, &Type::list(Type::String)), words);
    assert_eq!(over_rows(named("lower"), &column, &Type::String), expect(|line| text(&line.to_lowercase())));
    assert_eq!(over_rows(named("upper"), &column, &Type::String), expect(|line| text(&line.to_uppercase())));
}

#[test]
fn searches_with_a_needle_for_each_row() {
    let (haystacks, needles) = (random_texts(3, "aaaaaaab", 20), random_texts(4, "aaaaaaab", 8));
    let columns = [&haystacks, &needles].map(|column| column.iter().map(|value| text(value)).collect());
    let expect = |test: fn(&str, &str) -> bool| -> Vec<_> {
        haystacks.iter().zip(&needles).map(|(a, b)| Value::Bool(test(a, b))).collect()
    };
    assert_eq!(over_rows(named("starts_with"), &columns, &Type::Bool), expect(|a, b| a.starts_with(b)));
    assert_eq!(over_rows(named("ends_with"), &columns, &Type::Bool), expect(|a, b| a.ends_with(b)));
    assert_eq!(over_rows(named("contains"), &columns, &Type::Bool), expect(|a, b| a.contains(b)));
    assert_eq!(over_rows(named("matches"), &columns, &Type::Bool), expect(|a, b| a.contains(b)));
}

#[test]
fn rows_that_lie_together_keep_their_bounds() {
    for alphabet in ["aB", "aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaB", "aaaaaaaaaaaaaaBé"] {
        let lines = &random_texts(7, alphabet, 30)[..200];
        let column: Vec<_> = lines.iter().map(|line| text(line)).collect();
        assert!(contiguous::ContiguousText::of(&arrow::array::StringViewArray::from_iter_values(lines)).is_some());
        for needle in ["", "B", "aBBa", "aaaaaaaaaaaaaaaaaaaa", "x"] {
            let expected: Vec<_> = lines.iter().map(|line| Value::Bool(line.contains(needle))).collect();
            assert_eq!(over_rows(named("contains"), &[column.clone(), vec![text(needle)]], &Type::Bool), expected);
        }
        let expected: Vec<_> = lines.iter().map(|line| text(&line.to_uppercase()).0).collect();
        assert_eq!(over_rows(named("upper"), &[column], &Type::String), expected);
    }
}

#[test]
fn parts_count_code_points() {
    let line = text("Né à Köln, am Rhein");
    gives(named("length"), std::slice::from_ref(&line), int(19));
    gives(named("substring"), &[line.clone(), int(1), int(3)], text("é à"));
    gives(named("substring"), &[line.clone(), int(3)], text("à Köln, am Rhein"));
    gives(named("substring"), &[line.clone(), int(-5), int(2)], text("Rh"));
    gives(named("substring"), &[line.clone(), int(i64::MIN), int(i64::MAX)], line.clone());
    gives(named("substring"), &[line.clone(), int(i64::MAX)], text(""));
    gives(named("substring"), &[line, int(0), int(-1)], text(""));
    gives(named("trim"), &[text("\u{a0} a b\n")], text("a b"));
}

#[test]
fn splitting_joining_and_replacing() {
    gives(named("split"), &[text(",a,,b"), text(",")], texts(&["", "a", "", "b"]));
    gives(named("split"), &[text(""), text(",")], texts(&[""]));
    gives(named("split"), &[text("né"), text("")], texts(&["n", "é"]));
    gives(named("join"), &[list(Type::String, [null(Type::String), text("a"), text("")]), text("--")], text("a--"));
    gives(named("join"), &[list(Type::Null, []), text(",")], text(""));
    gives(Concat, &[text("a long first part, "), text("é")], text("a long first part, é"));
    gives(named("replace"), &[text("aaa"), text("aa"), text("b")], text("ba"));
    gives(named("replace"), &[text("abc"), text(""), text("-")], text("abc"));
    let long = text(&"a".repeat(50_000));
    fails(named("replace"), &[long.clone(), text("a"), long], Type::String, "too long");
}

#[test]
fn regular_expressions() {
    gives(named("extract"), &[text("à Köln"), text(r"K(\w+)")], text("öln"));
    gives(named("extract"), &[text("a 12 b"), text(r"\d+")], text("12"));
    gives(named("extract"), &[text("ab"), text(r"\d+")], null(Type::String));
    gives(named("extract_all"), &[text("a=1 b=22"), text(r"=(\d+)")], texts(&["1", "22"]));
    let (pattern, fields) = (r"(?P<k>\w+)(=(?P<v>\d+))?", record(&[("k", text("id")), ("v", null(Type::String))]));
    assert_eq!(capture_names(pattern), ["k", "v"]);
    gives(named("captures"), &[text(" id=x"), text(pattern)], fields.clone());
    gives(named("captures"), &[text("?"), text(pattern)], null(fields.1));
    gives(named("replace_all"), &[text("a=1 b"), text(pattern), text("${v}$1st$$ $")], text("1ast$ $ bst$ $"));
    gives(named("replace_all"), &[text("né"), text(""), text("-")], text("-n-é-"));
    fails(named("matches"), &[text("a"), text("(")], Type::Bool, "regular expression");
    fails(named("replace_all"), &[text("a"), text("a"), text("$x")], Type::String, "group");
}

#[test]
fn the_backtracker_finds_the_groups_that_the_library_does() {
    fn pattern(random: &mut fastrand::Rng, depth: u32) -> String {
        let mut piece = |_| match random.u32(..if depth == 0 { 6 } else { 10 }) {
            0 => random.choice(["^", "$", "a", "b", " ", "é"]).unwrap().to_owned(),
            1..6 => {
                let class = random.choice(["a", "b", ".", r"\S", "[^a]", "[ab]"]).unwrap();
                class.to_owned() + random.choice(["", "+", "*", "?", "+?", "*?", "{2}", "{1,2}?"]).unwrap()
            }
            6 => format!("(?:{}|{})", pattern(random, depth - 1), pattern(random, depth - 1)),
            _ => format!("({}){}", pattern(random, depth - 1), random.choice(["", "", "?", "??", "{2}"]).unwrap()),
        };
        (0..depth + 1).map(&mut piece).collect()
    }
    let (mut random, lines) = (fastrand::Rng::with_seed(5), random_texts(6, "aab ", 12));
    for _ in 0..300 {
        let pattern = pattern(&mut random, 2);
        let (mut searcher, general) =
            (searcher::Searcher::new(&pattern).unwrap(), ::regex::Regex::new(&pattern).unwrap());
        for line in &lines[..25] {
            let ranges = |found: ::regex::Captures| found.iter().map(|group| Some(group?.range())).collect();
            let expected: Vec<Vec<_>> = general.captures_iter(line).map(ranges).collect();
            let mut found: Vec<Vec<_>> = Vec::new();
            searcher.find_all(line, |searcher| {
                found.push((0..searcher.group_count()).map(|at| searcher.group(at)).collect())
            });
            assert_eq!(found, expected, "{pattern:?} in {line:?}");
        }
    }
}
