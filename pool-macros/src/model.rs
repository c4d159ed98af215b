//! The parsed attributes of a struct, and the checks that involve more than one option.

use proc_macro2::{Ident, Span};
use quote::format_ident;
use syn::ext::IdentExt;
use syn::{Data, DeriveInput, ExprPath, LitStr, Path, Type, parse_quote};

use crate::field::Field;
use crate::item::{Item, Items};
use crate::names::{BUDGET, COUNTS, FIELD_ROLES, MODIFIERS, STRUCT_ONLY, TIMES, advise};
use crate::report::{Report, refuse};
use crate::resource_source::ResourceSource;
use crate::tokens::last_segment;
use crate::value::{self, Value};

pub struct Model<'a> {
    pub input: &'a DeriveInput,
    pub pool: Ident,
    pub krate: Path,
    pub blocking: bool,
    pub source: ResourceSource<'a>,
    pub limits: Vec<Limit<'a>>,
    pub fields: Vec<Field<'a>>,
    items: Items,
    hooks: Vec<(&'static str, Option<ExprPath>)>,
    /// The options that unknown or misplaced ones were probably meant to be.
    intended: Vec<&'static str>,
}

/// A limit, or a part of the budget.
pub struct Limit<'a> {
    /// Its name in the core.
    pub option: String,
    pub key: Ident,
    /// The fixed value, or the field's default.
    pub value: Option<Value>,
    pub at_most: Option<Value>,
    pub field: Option<(&'a Ident, &'a Type)>,
}

impl<'a> Model<'a> {
    pub fn read(input: &'a DeriveInput, report: &mut Report) -> Self {
        let fields = read_fields(input, report);
        let mut intended: Vec<_> = fields.iter().flat_map(|it| it.intended.clone()).collect();
        let items = read_items(input, &mut intended, report);
        for flag in ["blocking", "read_only"]
            .iter()
            .filter_map(|it| items.get(it))
        {
            report.take(flag.flag());
        }
        let blocking = items.get("blocking").is_some() || intended.contains(&"blocking");
        let mut source = ResourceSource::read(input, &items, &fields, &intended, report);
        if !blocking && !cfg!(feature = "tokio") && !matches!(source, ResourceSource::Unknown(_)) {
            let problem = "an async pool needs the `tokio` feature; turn it on, or add `blocking`";
            report.add(&input.ident, problem);
            source = ResourceSource::Unknown(report.pop());
        }
        let hook = |name| Some((name, report.take(value::hook(items.get(name)?))?));
        let hooks = [
            "connect",
            "permanent",
            "setup",
            "validate",
            "reset",
            "is_broken",
        ];
        let mut model = Self {
            input,
            hooks: hooks.into_iter().filter_map(hook).collect(),
            pool: pool_name(input, &items, report),
            krate: (items
                .get("crate")
                .and_then(|it| report.take(it.value("a path, without quotes"))))
            .unwrap_or_else(|| parse_quote!(::pinjam)),
            blocking: blocking || !cfg!(feature = "tokio"),
            source,
            limits: Vec::new(),
            fields,
            items,
            intended,
        };
        model.read_fixed_limits(report);
        model.read_field_limits(report);
        model.check_variables(report);
        model
    }

    pub fn item(&self, name: &str) -> Option<&Item> {
        self.items.get(name)
    }

    /// The function that a hook names.
    pub fn hook(&self, name: &str) -> Option<&ExprPath> {
        self.hooks.iter().find(|it| it.0 == name)?.1.as_ref()
    }

    /// Whether the user tried to write the option, rightly or not.
    pub fn mentions(&self, name: &str) -> bool {
        self.item(name).is_some() || self.intended.contains(&name)
    }

    pub fn limit(&self, option: &str) -> Option<&Limit<'a>> {
        self.limits.iter().find(|limit| limit.option == option)
    }

    /// The limit that a field supplies, unless another field or the struct already does.
    pub fn limit_of(&self, field: &Field) -> Option<&Limit<'a>> {
        let is_its = |limit: &&Limit| limit.field.is_some_and(|(name, _)| name == field.name);
        self.limits.iter().find(is_its)
    }

    pub fn reads_variables(&self) -> bool {
        let reads = |field: &Field| field.modifiers.get("env").is_some();
        self.fields.iter().any(reads) || self.intended.contains(&"env")
    }

    fn read_fixed_limits(&mut self, report: &mut Report) {
        let budget =
            (self.items.get("budget")).map(|it| read_budget(it, &mut self.intended, report));
        let is_limit = |item: &&Item| [COUNTS, TIMES].concat().contains(&item.name.as_str());
        let fixed = self.items.iter().filter(is_limit);
        for item in fixed.chain(budget.iter().flat_map(Items::iter)) {
            self.limits.push(Limit {
                option: item.name.clone(),
                key: item.key.clone(),
                value: report.take(Value::read(item, &item.name, &self.input.generics)),
                at_most: None,
                field: None,
            });
        }
    }

    fn read_field_limits(&mut self, report: &mut Report) {
        for field in &self.fields {
            let (Some(option), Some(role)) = (field.limit(), &field.role) else {
                continue;
            };
            let mut modifier = |name| {
                report.take(Value::read(
                    field.modifiers.get(name)?,
                    option,
                    &self.input.generics,
                ))
            };
            let (mut value, at_most) = (modifier("default"), modifier("at_most"));
            let is_duration = last_segment(field.ty).is_some_and(|it| it.ident == "Duration");
            if let Some(never) = value.take_if(|it| is_duration && matches!(it, Value::Never(_))) {
                report.add(
                    never,
                    "a `Duration` cannot be `never`; make the field a `TimeLimit`",
                );
            }
            match self.limit(option) {
                Some(Limit {
                    field: Some((first, _)),
                    ..
                }) => {
                    report.add(
                        &role.key,
                        format!("`{first}` already supplies `{}`", role.name),
                    );
                }
                Some(fixed) => report.add(
                    &fixed.key,
                    format!(
                        "`{option}` is fixed here and also read from `{}`; keep one",
                        field.name
                    ),
                ),
                None => self.limits.push(Limit {
                    option: option.to_owned(),
                    key: role.key.clone(),
                    value,
                    at_most,
                    field: Some((field.name, field.ty)),
                }),
            }
        }
    }

    fn check_variables(&self, report: &mut Report) {
        let from_env = self.reads_variables();
        for (index, field) in self.fields.iter().enumerate() {
            let (name, has) = (field.name, |modifier| field.modifiers.get(modifier));
            match (has("env"), has("default")) {
                (None, None)
                    if from_env
                        && field.intended.is_empty()
                        && field.role.as_ref().is_none_or(Item::is_bare) =>
                {
                    report.add(
                        name,
                        format!(
                            "`{name}` needs `env` or `default`, because other fields use `env`"
                        ),
                    )
                }
                (_, Some(default)) if !from_env => report.add(
                    &default.key,
                    "`default` is for `from_env`, and no field has `env = \"NAME\"`",
                ),
                _ => {}
            }
            let variable_of = |field: &Field| field.variable.as_ref().map(LitStr::value);
            let same = |other: &&Field| variable_of(other) == variable_of(field);
            if let Some(variable) = &field.variable
                && let Some(first) = self.fields[..index].iter().find(same)
            {
                let problem = format!("`{}` is already read by `{}`", variable.value(), first.name);
                report.add(variable, problem);
            }
        }
    }
}

fn read_fields<'a>(input: &'a DeriveInput, report: &mut Report) -> Vec<Field<'a>> {
    if let Some(lifetime) = input.generics.lifetimes().next() {
        let name = &input.ident;
        report.add(
            lifetime,
            format!("a pool owns its configuration, so `{name}` cannot borrow"),
        );
    }
    let Data::Struct(data) = &input.data else {
        return Vec::new();
    };
    let read = |field: &'a syn::Field| Some(Field::read(field.ident.as_ref()?, field, report));
    data.fields.iter().filter_map(read).collect()
}

fn read_items(input: &DeriveInput, intended: &mut Vec<&'static str>, report: &mut Report) -> Items {
    let mut items = Items::default();
    for item in Item::all_of(&input.attrs, report) {
        let name = item.name.as_str();
        let among = |names: &[&'static str]| names.iter().copied().find(|it| *it == name);
        if among(&[COUNTS, TIMES, STRUCT_ONLY].concat()).is_some() {
            items.insert(item, report);
        } else if let Some(part) = among(BUDGET) {
            report.add(&item.key, format!("`{name}` belongs inside `budget(..)`"));
            intended.push(part);
        } else if let Some(misplaced) = among(&[FIELD_ROLES, MODIFIERS].concat()) {
            report.add(&item.key, format!("`{name}` belongs on a field"));
            intended.extend(Some(misplaced).filter(|it| *it == "connector"));
        } else {
            let advice = advise(&item, &[COUNTS, TIMES, STRUCT_ONLY]);
            report.add(&item.key, advice.message);
            intended.extend(advice.intended);
        }
    }
    items
}

fn read_budget(budget: &Item, intended: &mut Vec<&'static str>, report: &mut Report) -> Items {
    let mut parts = Items::default();
    let Some(list) = budget.list().filter(|list| !list.is_empty()) else {
        report.add(budget, "expected `budget(server = ..., instances = ...)`");
        intended.extend(BUDGET);
        return parts;
    };
    for item in Item::split(list, report) {
        if BUDGET.contains(&item.name.as_str()) {
            parts.insert(item, report);
        } else {
            report.add(&item.key, advise(&item, &[BUDGET]).message);
            intended.extend(BUDGET);
        }
    }
    parts
}

fn pool_name(input: &DeriveInput, items: &Items, report: &mut Report) -> Ident {
    let chosen = items.get("name").map(|item| {
        let name: Ident = item.value("the name of a type, without quotes")?;
        if name == input.ident {
            return refuse(&name, format!("the pool needs a name other than `{name}`"));
        }
        Ok(name)
    });
    chosen
        .and_then(|name| report.take(name))
        .unwrap_or_else(|| {
            let config = input.ident.unraw().to_string();
            let stem = config
                .strip_suffix("Config")
                .filter(|stem| !stem.is_empty());
            format_ident!("{}Pool", stem.unwrap_or(&config), span = Span::call_site())
        })
}
