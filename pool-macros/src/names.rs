//! The names of the options, and what was meant by a name that is none of them.

use crate::item::Item;

pub const COUNTS: &[&str] = &["max_size", "min_idle", "max_waiters", "max_connecting"];
pub const TIMES: &[&str] = &[
    "acquire_timeout",
    "connect_timeout",
    "validate_after",
    "validate_timeout",
    "reset_timeout",
    "idle_timeout",
    "max_lifetime",
    "keepalive",
    "leak_threshold",
    "slow_statement",
];
pub const STRUCT_ONLY: &[&str] = &[
    "blocking",
    "read_only",
    "name",
    "crate",
    "resource",
    "connect",
    "permanent",
    "setup",
    "validate",
    "reset",
    "is_broken",
    "budget",
];
pub const FIELD_ROLES: &[&str] = &["connector", "instances", "server_limit"];
pub const MODIFIERS: &[&str] = &["env", "default", "at_most"];
pub const BUDGET: &[&str] = &["server", "reserved", "instances"];
const ON_THE_BUILDER: &[&str] = &["label", "on_event", "background_runtime"];

/// Options of ours, and their names in other pools, in lower case and without underscores.
const ELSEWHERE: &[(&str, &str)] = &[
    (
        "max_size",
        "connectionlimit max maxconnections maxconns maximumpoolsize maxopen maxopenconns maxpoolsize poolsize size",
    ),
    (
        "min_idle",
        "min minconnections minconns minimumidle minpoolsize minsize",
    ),
    ("max_waiters", "queuelimit waitforconnections"),
    (
        "acquire_timeout",
        "checkouttimeout pooltimeout timeout waitqueuetimeout waittimeout",
    ),
    ("connect_timeout", "createtimeout"),
    ("validate_timeout", "validationtimeout"),
    ("reset_timeout", "recycletimeout"),
    ("idle_timeout", "connmaxidletime maxidletime"),
    ("max_lifetime", "connmaxlifetime poolrecycle"),
    ("keepalive", "keepalivetime"),
    ("leak_threshold", "leakdetectionthreshold"),
    ("slow_statement", "logslowstatements"),
    (
        "setup",
        "afterconnect connectioninitsql onacquire postcreate",
    ),
    (
        "validate",
        "beforeacquire isvalid testbeforeacquire testonborrow testoncheckout",
    ),
    ("reset", "afterrelease recycle"),
    ("is_broken", "hasbroken"),
    ("server", "maxconnections serverlimit"),
    ("server_limit", "server"),
];

/// What to say of an unknown option.
pub struct Advice {
    pub message: String,
    /// The option that was probably meant. Its absence is then not reported as a second error.
    pub intended: Option<&'static str>,
}

pub fn advise(item: &Item, known: &[&[&'static str]]) -> Advice {
    let (name, known) = (&item.name, known.concat());
    let folded = fold(name);
    let in_millis = ["millis", "ms"]
        .iter()
        .find_map(|it| folded.strip_suffix(it));
    let stem = in_millis.unwrap_or(&folded);
    let is_alias = |ours: &&str| {
        let theirs = ELSEWHERE.iter().filter(|(option, _)| option == ours);
        fold(ours) == stem || theirs.flat_map(|it| it.1.split(' ')).any(|it| it == stem)
    };
    let distance = |ours: &&str| strsim::damerau_levenshtein(&fold(ours), &folded);
    let closest = known.iter().copied().min_by_key(distance);

    let (message, intended) = if stem == "connectiontimeout" {
        let both = "use `acquire_timeout` to limit waiting, or `connect_timeout` to limit opening";
        (
            format!("`{name}` means different things in different pools; {both}"),
            None,
        )
    } else if ON_THE_BUILDER.contains(&name.as_str()) {
        let fix = format!("call `.{name}(..)` on the pool's `builder(config)`");
        (format!("`{name}` is set at run time; {fix}"), None)
    } else if let Some(ours) = known.iter().copied().find(is_alias) {
        // The pools that spell their options in camel case all count in milliseconds.
        let in_millis = in_millis.is_some() || name.contains(char::is_uppercase);
        let fix = translate(item, ours, in_millis).unwrap_or_default();
        (format!("`{name}` is called `{ours}` here{fix}"), Some(ours))
    } else if let Some(ours) = closest.filter(|it| distance(it) <= (folded.len() / 3).max(1)) {
        (
            format!("unknown option `{name}`; did you mean `{ours}`?"),
            Some(ours),
        )
    } else {
        let all = known.join("`, `");
        (
            format!("unknown option `{name}`; expected one of `{all}`"),
            None,
        )
    };
    Advice { message, intended }
}

fn fold(name: &str) -> String {
    name.replace('_', "").to_lowercase()
}

/// How to write another pool's number here, where it differs.
fn translate(item: &Item, ours: &str, in_millis: bool) -> Option<String> {
    let number: u64 = item.value::<syn::LitInt>("").ok()?.base10_parse().ok()?;
    let value = match number {
        0 if ours == "max_waiters" => {
            return Some("; for no limit leave it out, as 0 means that nobody waits".to_owned());
        }
        _ if !TIMES.contains(&ours) || !in_millis => return None,
        0 => "never".to_owned(),
        _ if number.is_multiple_of(60_000) => format!("\"{}m\"", number / 60_000),
        _ if number.is_multiple_of(1_000) => format!("\"{}s\"", number / 1_000),
        _ => format!("\"{number}ms\""),
    };
    Some(format!("; write `{ours} = {value}`"))
}
