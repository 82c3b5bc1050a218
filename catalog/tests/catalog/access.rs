//! Users, their passwords, and what they may do.

use warren_catalog::Access::{Configure, Read, Write};
use warren_catalog::*;

use crate::machine::Machine;
use crate::support::*;

fn permit(name: &str, patterns: [&str; 3]) -> Edit {
    Edit::Set(Permission::new(name, "/", patterns).expect("valid patterns").into())
}

#[test]
fn the_first_user_is_an_administrator_of_the_first_vhost() {
    let mut machine = Machine::default();
    let first_user = Some(User { name: "ada".into(), ..User::default() }.into());
    let founder = crate::machine::registration("warren", ALL_ROLES, 1);
    machine.apply(&Command::Register(Registration { first_user, first_vhost: Some("shop".into()), ..founder }));
    assert!(machine.view.user(b"ada").unwrap().has_tag("administrator") && machine.view.vhost(b"/").is_none());
    let shop = machine.view.check_vhost_access(b"ada", b"shop").unwrap().id;
    assert_eq!(machine.view.check_permission(b"ada", shop, Configure, ResourceKind::Queue, b"any"), Ok(()));
}

#[test]
fn each_pattern_covers_its_own_kind_of_use_with_rabbitmqs_refusals() {
    let mut machine = Machine::whole();
    machine.edits([user("ada")]);
    let enter =
        |machine: &Machine, vhost: &[u8]| machine.view.check_vhost_access(b"ada", vhost).unwrap_err().to_string();
    assert_eq!(enter(&machine, b"/"), "530 NOT_ALLOWED - access to vhost '/' refused for user 'ada'");
    assert_eq!(enter(&machine, b"x"), "530 NOT_ALLOWED - vhost x not found");

    let before = machine.view.access_changed_at();
    machine.edits([permit("ada", ["", r"^amq\.default$", r"^(?!secret)"])]);
    assert!(machine.view.access_changed_at() > before);
    let check = |access, kind, name: &str| machine.view.check_permission(b"ada", VHOST, access, kind, name.as_bytes());
    assert_eq!(check(Write, ResourceKind::Exchange, ""), Ok(()));
    assert_eq!(check(Read, ResourceKind::Queue, "jobs"), Ok(()));
    // A line end is no part of a name, so it cannot hide one from a pattern.
    assert!(
        check(Read, ResourceKind::Queue, "sec\nret").is_err() && check(Write, ResourceKind::Queue, "jobs").is_err()
    );
    assert_eq!(
        check(Configure, ResourceKind::Queue, "jobs").unwrap_err().to_string(),
        "403 ACCESS_REFUSED - configure access to queue 'jobs' in vhost '/' refused for user 'ada'"
    );
}

#[test]
fn a_topic_permission_narrows_one_topic_exchange_and_takes_names_literally() {
    let mut machine = Machine::whole();
    let narrow = |exchange| TopicPermission::new("a.b", "/", exchange, [r"^{username}\.", "^{vhost}$"]).unwrap().into();
    machine.edits([user("a.b"), Edit::Set(narrow("amq.topic")), Edit::Set(narrow("amq.direct"))]);
    let check = |access, exchange: &str, key: &str| {
        machine.view.check_topic_permission(b"a.b", VHOST, access, exchange.as_bytes(), key.as_bytes())
    };
    assert_eq!([check(Write, "amq.topic", "a.b.c"), check(Read, "amq.topic", "/")], [Ok(()), Ok(())]);
    assert_eq!([check(Write, "amq.direct", "x"), check(Write, "amq.rabbitmq.log", "x")], [Ok(()), Ok(())]);
    assert!(check(Read, "amq.to\rpic", "x").is_err());
    assert_eq!(
        check(Write, "amq.topic", "axb.c").unwrap_err().reason(),
        "write access to topic 'axb.c' in exchange 'amq.topic' in vhost '/' refused for user 'a.b'"
    );
}

#[test]
fn a_changed_user_keeps_its_id_and_limits_and_a_deleted_one_leaves_nothing_to_its_namesake() {
    let mut machine = Machine::whole();
    let hash = PasswordHash::sha256([1; 4], b"secret");
    let with = |password| Edit::SetUser { name: "ada".into(), password, tags: vec!["monitoring".into()] };
    let limit = Edit::SetLimit { of: Limited::User("ada".into()), limit: Limit::Channels, value: Some(3) };
    let topic = Edit::Set(TopicPermission::new("ada", "/", "x", ["", ""]).unwrap().into());
    machine.edits([with(NewPassword::Set(hash.clone())), limit, permit("ada", [".*"; 3]), topic]);
    machine.edits([user("adam"), permit("adam", [".*"; 3])]);
    let (ada, index) = (machine.view.user(b"ada").unwrap().clone(), machine.index());
    machine.edits([with(NewPassword::Keep), permit("ada", [".*"; 3])]);
    assert_eq!((machine.index(), &ada.password, ada.limits.max(Limit::Channels)), (index, &Some(hash), Some(3)));
    machine.edits([with(NewPassword::Clear)]);
    assert_eq!(**machine.view.user(b"ada").unwrap(), User { password: None, ..User::clone(&ada) });

    machine.edits([Edit::DeleteUser("ada".into())]);
    assert_eq!(machine.edit(permit("ada", [""; 3])).unwrap_err().to_string(), "404 NOT_FOUND - no user 'ada'");
    machine.edits([user("ada")]);
    assert!(machine.view.user(b"ada").unwrap().id > ada.id && machine.view.topic_permissions().count() == 0);
    assert!(machine.view.permissions().map(|permission| &permission.user).eq(["adam", "guest"]));
}

#[test]
fn rabbitmqs_hashes_let_their_passwords_in_and_are_exported_as_they_came() {
    // Each is the salt 01 02 03 04, and then the digest of that and "secret".
    for (algorithm, hash) in [
        ("rabbit_password_hashing_md5", "AQIDBDgk9ci8Lfh6CKE9Y0AUfmU="),
        ("rabbit_password_hashing_sha256", "AQIDBDB9kM21iEUzN1lZ+6VReCsdNqS0sERdAQTcY6Xs3PMz"),
        (
            "rabbit_password_hashing_sha512",
            "AQIDBPhTH2L5HGYB1LWOrn+YpvuQmVOXKGqgsuiJRIZTILRoEvblSJo/WAsym3IZTfuaIaK5KR2o5KwFfTv6KsxfMIE=",
        ),
    ] {
        let imported = PasswordHash::import(Some(algorithm), hash).unwrap().unwrap();
        assert!(imported.verify(b"secret") && !imported.verify(b"Secret") && !imported.is_slow());
        assert_eq!(imported.export(), (algorithm, hash.into()));
    }
    assert_eq!(PasswordHash::import(None, ""), Ok(None));
    let reason = |algorithm, hash| PasswordHash::import(algorithm, hash).unwrap_err().reason().to_owned();
    assert_eq!(reason(None, "AAAA"), "password_hash has 3 bytes, and rabbit_password_hashing_sha256 gives 36");
    assert_eq!(reason(None, "not base64"), "password_hash is not base64");
    assert!(reason(Some("bcrypt"), "AAAA").starts_with("unknown hashing_algorithm \"bcrypt\""));
}

#[test]
fn an_argon2_hash_is_exported_under_a_name_that_rabbitmq_knows_and_comes_back_whole() {
    use base64::prelude::{BASE64_STANDARD, Engine};

    let hash = PasswordHash::argon2(b"secret");
    let (algorithm, text) = hash.export();
    assert_eq!(algorithm, "rabbit_password_hashing_sha256");
    let imported = PasswordHash::import(Some(algorithm), &text).unwrap().unwrap();
    assert!(imported == hash && imported.is_slow() && imported.verify(b"secret") && !imported.verify(b""));
    assert_ne!(PasswordHash::argon2(b"secret"), hash);

    let dear = str::from_utf8(&hash.hash).unwrap().replace("m=19456", "m=4000000");
    assert!(
        PasswordHash::import(None, &BASE64_STANDARD.encode(dear)).unwrap_err().reason().contains("at most 65536 KiB")
    );
}
