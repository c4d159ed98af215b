//! What the attributes of one field say.

use proc_macro2::Ident;
use syn::{Expr, LitStr, Type};

use crate::item::{Item, Items};
use crate::names::{COUNTS, FIELD_ROLES, MODIFIERS, STRUCT_ONLY, TIMES, advise};
use crate::report::{Report, refuse};
use crate::value::ungroup;

pub struct Field<'a> {
    pub name: &'a Ident,
    pub ty: &'a Type,
    /// `connector`, or the limit that the field supplies.
    pub role: Option<Item>,
    pub modifiers: Items,
    pub variable: Option<LitStr>,
    /// The `default` of a field that is no limit.
    pub default: Option<Expr>,
    /// The options that its misspelt ones probably stand for. `""` means that there is no good guess.
    pub intended: Vec<&'static str>,
}

impl<'a> Field<'a> {
    pub fn read(name: &'a Ident, field: &'a syn::Field, report: &mut Report) -> Self {
        let mut this = Self {
            name,
            ty: &field.ty,
            role: None,
            modifiers: Items::default(),
            variable: None,
            default: None,
            intended: Vec::new(),
        };
        for item in Item::all_of(&field.attrs, report) {
            this.sort(item, report);
        }
        this.variable = (this.modifiers.get("env")).and_then(|it| report.take(variable(it)));
        if this.limit().is_none() {
            this.default = (this.modifiers.get("default")).and_then(|it| report.take(default(it)));
            if let Some(item) = this
                .modifiers
                .get("at_most")
                .filter(|_| this.intended.is_empty())
            {
                let example = "as in `#[pool(max_size, at_most = 20)]`";
                report.add(
                    &item.key,
                    format!("`at_most` only applies to a limit, {example}"),
                );
            }
        }
        this
    }

    /// The option that the field supplies, by its name in the core.
    pub fn limit(&self) -> Option<&str> {
        match self.role.as_ref()?.name.as_str() {
            "connector" => None,
            "server_limit" => Some("server"),
            other => Some(other),
        }
    }

    pub fn has_role(&self, role: &str) -> bool {
        self.role.as_ref().is_some_and(|it| it.name == role)
    }

    fn sort(&mut self, item: Item, report: &mut Report) {
        let name = item.name.as_str();
        if MODIFIERS.contains(&name) {
            self.modifiers.insert(item, report);
        } else if [COUNTS, TIMES, FIELD_ROLES].concat().contains(&name) {
            self.take_role(item, report);
        } else if let Some(misplaced) = STRUCT_ONLY.iter().find(|it| **it == name) {
            report.add(&item.key, format!("`{name}` belongs on the struct"));
            self.intended.push(misplaced);
        } else if name == "reserved" {
            report.add(
                &item.key,
                "`reserved` belongs inside the struct's `budget(..)`",
            );
            self.intended.push("reserved");
        } else {
            let advice = advise(&item, &[COUNTS, TIMES, FIELD_ROLES, MODIFIERS]);
            report.add(&item.key, advice.message);
            self.intended.push(advice.intended.unwrap_or_default());
        }
    }

    fn take_role(&mut self, item: Item, report: &mut Report) {
        let (field, role) = (self.name, &item.name);
        if let Some(first) = self.role.as_ref().map(|it| &it.name) {
            let problem = if first == role {
                format!("`{role}` is set twice; keep one")
            } else {
                format!("`{field}` cannot be both `{first}` and `{role}`")
            };
            return report.add(&item.key, problem);
        }
        match item.tokens() {
            Ok(value) => report.add(
                &item,
                format!("the field supplies the value; did you mean `{role}, default = {value}`?"),
            ),
            Err(_) => drop(report.take(item.flag())),
        }
        self.role = Some(item);
    }
}

fn variable(item: &Item) -> syn::Result<LitStr> {
    let literal: LitStr = item.value("the name of a variable, in quotes")?;
    let name = literal.value();
    if name.is_empty() || name.contains(|c: char| "=$\0".contains(c) || c.is_whitespace()) {
        return refuse(literal, "not a valid environment variable name");
    }
    Ok(literal)
}

fn default(item: &Item) -> syn::Result<Expr> {
    if item.is_bare() {
        return Ok(
            syn::parse_quote_spanned!(item.key.span()=> ::core::default::Default::default()),
        );
    }
    item.value("an expression").map(ungroup)
}
