//! The syntax of values: limits, and the names of hooks.

use proc_macro2::TokenStream;
use quote::ToTokens;
use syn::{Expr, ExprPath, Generics, Lit, LitStr, UnOp};

use crate::item::Item;
use crate::names::TIMES;
use crate::report::refuse;
use crate::tokens::find_generic;

/// A limit as it was written.
pub enum Value {
    Count(Expr),
    /// A `Duration`, a `TimeLimit` or a string, all of which the core reads.
    Time(Expr),
    Never(Expr),
}

impl Value {
    /// Reads the value of `item` as one of the limit `option`.
    pub fn read(item: &Item, option: &str, generics: &Generics) -> syn::Result<Self> {
        let is_time = TIMES.contains(&option);
        let expected = if is_time {
            "a duration, such as \"30s\""
        } else {
            "a number"
        };
        let expr = ungroup(item.value(expected)?);
        if let Some(parameter) = find_generic(&expr, generics) {
            let fix = format!("use a `#[pool({option})]` field");
            return refuse(
                &parameter,
                format!("limits cannot depend on `{parameter}`; {fix}"),
            );
        }
        if is_time {
            Self::time(expr)
        } else {
            Self::count(expr, option)
        }
    }

    fn count(expr: Expr, option: &str) -> syn::Result<Self> {
        let problem = match (literal(&expr), &expr) {
            (Some(Lit::Int(int)), _) if !int.base10_digits().starts_with('-') => match int.suffix()
            {
                "" | "usize" => return Ok(Self::Count(expr)),
                _ => "is a `usize`; remove the suffix",
            },
            (Some(Lit::Str(_)), _) => "is a number; remove the quotes",
            (Some(_), _) => "must be a whole number, and not negative",
            (_, Expr::Unary(unary)) if matches!(unary.op, UnOp::Neg(_)) => {
                "must be a whole number, and not negative"
            }
            _ if !means_off(&expr) => return Ok(Self::Count(expr)),
            _ if option == "max_waiters" => "has no limit unless it is set; leave it out",
            _ => "cannot be turned off; give a number",
        };
        refuse(expr, format!("`{option}` {problem}"))
    }

    fn time(expr: Expr) -> syn::Result<Self> {
        let (digits, suffix) = match literal(&expr) {
            _ if word(&expr).is_some_and(|it| it == "never") => return Ok(Self::Never(expr)),
            _ if means_off(&expr) => return refuse(expr, "to turn a limit off, write `never`"),
            Some(Lit::Int(number)) => (number.base10_digits(), number.suffix()),
            Some(Lit::Float(number)) => (number.base10_digits(), number.suffix()),
            None | Some(Lit::Str(_)) if !matches!(expr, Expr::Unary(_)) => {
                return Ok(Self::Time(expr));
            }
            _ => return refuse(expr, "expected a duration such as \"30s\", or `never`"),
        };
        if !suffix.is_empty() {
            return refuse(
                &expr,
                format!("put the duration in quotes: \"{digits}{suffix}\""),
            );
        }
        // The core then reports the missing unit, in the same words as for a variable.
        let text = LitStr::new(digits, syn::spanned::Spanned::span(&expr));
        Ok(Self::Time(syn::parse_quote!(#text)))
    }
}

impl ToTokens for Value {
    fn to_tokens(&self, tokens: &mut TokenStream) {
        let (Self::Count(expr) | Self::Time(expr) | Self::Never(expr)) = self;
        expr.to_tokens(tokens);
    }
}

/// Reads the function that a hook names. `reset = none` gives `None`.
pub fn hook(item: &Item) -> syn::Result<Option<ExprPath>> {
    let (name, expr) = (&item.name, ungroup(item.value("the name of a function")?));
    let problem = match &expr {
        _ if name == "reset" && word(&expr).is_some_and(|it| it == "none") => return Ok(None),
        _ if name == "reset" && means_off(&expr) => {
            "to skip resetting, write `reset = none`".into()
        }
        _ if means_off(&expr) => format!("to do without `{name}`, leave it out"),
        Expr::Path(path) => return Ok(Some(path.clone())),
        Expr::Call(_) => "name the function without `()`; the pool calls it".into(),
        _ if matches!(literal(&expr), Some(Lit::Str(_))) => {
            "name the function without quotes".into()
        }
        _ => format!("`{name}` takes the name of a function"),
    };
    refuse(expr, problem)
}

pub fn ungroup(expr: Expr) -> Expr {
    match expr {
        Expr::Group(group) => ungroup(*group.expr),
        Expr::Paren(group) => ungroup(*group.expr),
        other => other,
    }
}

pub fn literal(expr: &Expr) -> Option<&Lit> {
    match expr {
        Expr::Lit(expr) => Some(&expr.lit),
        _ => None,
    }
}

fn word(expr: &Expr) -> Option<String> {
    match expr {
        Expr::Path(expr) => expr.path.get_ident().map(ToString::to_string),
        Expr::Lit(_) => Some(expr.to_token_stream().to_string()),
        _ => None,
    }
}

fn means_off(expr: &Expr) -> bool {
    let words = ["none", "None", "\"none\"", "never", "Never", "false", "off"];
    word(expr).is_some_and(|word| words.contains(&word.as_str()))
}
