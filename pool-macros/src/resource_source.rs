//! Where a pool's resources come from.

use proc_macro2::{Ident, TokenStream};
use syn::{Data, DeriveInput, Type};

use crate::field::Field;
use crate::item::Items;
use crate::report::Report;

pub enum ResourceSource<'a> {
    Connector(&'a Ident, &'a Type),
    Own(Box<Type>),
    /// One of the struct's errors, to put where the resource's type would go.
    Unknown(TokenStream),
}

impl<'a> ResourceSource<'a> {
    /// `intended` holds the options that mistaken ones, already reported, were meant to be.
    pub fn read(
        input: &DeriveInput,
        items: &Items,
        fields: &[Field<'a>],
        intended: &[&str],
        report: &mut Report,
    ) -> Self {
        let connectors: Vec<_> = fields
            .iter()
            .filter(|it| it.has_role("connector"))
            .collect();
        let source = match connectors.as_slice() {
            _ if !is_named_struct(input, report) => None,
            [first, others @ ..] => Some(Self::connector(first, others, items, report)),
            [] => Self::own(input, items, intended, report),
        };
        source.unwrap_or_else(|| Self::Unknown(report.pop()))
    }

    fn connector(field: &Field<'a>, others: &[&Field], items: &Items, report: &mut Report) -> Self {
        let Field { name, ty, .. } = field;
        for second in others.iter().filter_map(|field| field.role.as_ref()) {
            report.add(&second.key, format!("`{name}` is already the connector"));
        }
        for (option, what) in [("connect", "how to connect"), ("resource", "what is lent")] {
            if let Some(item) = items.get(option) {
                report.add(
                    item,
                    format!("`{name}` already says {what}; remove `{option}`"),
                );
            }
        }
        Self::Connector(name, ty)
    }

    fn own(
        input: &DeriveInput,
        items: &Items,
        intended: &[&str],
        report: &mut Report,
    ) -> Option<Self> {
        let resource = items.get("resource");
        match (resource, items.get("connect")) {
            (Some(_), Some(_)) => {}
            _ if ["connector", "connect", "resource"]
                .iter()
                .any(|it| intended.contains(it)) => {}
            (Some(item), None) => report.add(&item.key, "`resource` needs `connect = some_fn`"),
            (None, Some(item)) => report.add(&item.key, "`connect` needs `resource = Type`"),
            (None, None) => {
                let fix = "mark a field `#[pool(connector)]`, or give `resource` and `connect`";
                report.add(&input.ident, format!("say how to connect: {fix}"));
            }
        }
        report
            .take(resource?.value("a type, without quotes"))
            .map(Self::Own)
    }
}

/// A tuple struct passes if none of its fields needs a name.
fn is_named_struct(input: &DeriveInput, report: &mut Report) -> bool {
    let Data::Struct(data) = &input.data else {
        report.add(&input.ident, "`Pool` can only be derived for a struct");
        return false;
    };
    let unnamed = data.fields.iter().filter(|field| field.ident.is_none());
    let marked = unnamed
        .flat_map(|it| &it.attrs)
        .find(|it| it.path().is_ident("pool"));
    marked
        .inspect(|it| report.add(it, "pool options need named fields"))
        .is_none()
}
