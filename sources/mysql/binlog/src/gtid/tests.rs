use std::collections::BTreeSet;

use super::*;

const A: &str = "00112233-4455-6677-8899-aabbccddeeff";
const B: &str = "f0000000-0000-0000-0000-000000000001";

fn parse(text: &str) -> Gtids {
    Gtids::parse(text).unwrap()
}

#[test]
fn my9_sets_are_written_as_the_servers_write_them() {
    for (text, written) in [
        (String::new(), String::new()),
        (
            format!("{B}:x:3,\n{}:9-10:1-7:Tag:1:2", A.to_uppercase()),
            format!("{A}:1-7:9-10:tag:1-2,{B}:x:3"),
        ),
        (
            "10-1-5, 2-7-18446744073709551615".into(),
            "2-7-18446744073709551615,10-1-5".into(),
        ),
    ] {
        assert_eq!(parse(&text).to_string(), written);
    }
}

#[test]
fn malformed_sets_are_refused() {
    let long = format!("{}:1", "t".repeat(33));
    for ranges in [
        "",
        "0",
        "5-4",
        "1-",
        "1-9223372036854775807",
        "t':1",
        "é:1",
        &long,
    ] {
        assert!(Gtids::parse(&format!("{A}:{ranges}")).is_err(), "{ranges}");
    }
    for text in ["abc:1", "1-2", "1-2-3-4", "1-2-3,1-2-4", "0-1-2'"] {
        assert!(Gtids::parse(text).is_err(), "{text}");
    }
}

#[test]
fn my9_a_domain_holds_all_up_to_its_last_transaction() {
    let mut state = parse("0-1-5,1-1-9");
    state.add(&Gtid::mariadb(0, 2, 6));
    assert_eq!(state.to_string(), "0-2-6,1-1-9");
    assert!(state.contains_all(&parse("0-1-5,1-1-9")));
    for lacking in ["0-1-6", "1-1-10", "2-1-1"] {
        assert!(!state.contains_all(&parse(lacking)), "{lacking}");
    }
}

#[test]
fn my9_a_set_behaves_as_the_plain_set_of_its_members() {
    let gtid = |(uuid, tag, number): (u128, &str, u64)| Gtid::mysql(uuid, tag.as_bytes(), number);
    for seed in 0..crate::tests::cases(200) {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut make = |most| {
            let (mut gtids, mut members) = (Gtids::default(), BTreeSet::new());
            for _ in 0..random.usize(..most) {
                let (uuid, tag) = (random.u128(..2), ["", "t"][random.usize(..2)]);
                let first = random.u64(1..20);
                let last = first + random.u64(..4);
                members.extend((first..=last).map(|number| (uuid, tag, number)));
                let start = gtid((uuid, tag, first)).unwrap();
                match first == last {
                    true => gtids.add(&start),
                    false => gtids = parse(&format!("{gtids},{start}-{last}")),
                }
            }
            (gtids, members)
        };
        let ((large, many), (small, few)) = (make(60), make(3));
        assert_eq!(large.contains_all(&small), many.is_superset(&few), "{seed}");
        assert_eq!(large.is_empty(), many.is_empty(), "{seed}");
        let mut in_order = Gtids::default();
        (many.iter()).for_each(|&member| in_order.add(&gtid(member).unwrap()));
        assert_eq!(large, in_order, "{seed}");
        assert_eq!(parse(&large.to_string()), large, "{seed}");
        for member in (1..25).map(|number| (1, "t", number)) {
            let is_in = large.contains(&gtid(member).unwrap());
            assert_eq!(is_in, many.contains(&member), "{seed}");
        }
    }
}
