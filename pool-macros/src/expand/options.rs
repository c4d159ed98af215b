//! The options as a constant, and the assertions that make the compiler check it.

use proc_macro2::TokenStream;
use quote::{ToTokens, format_ident, quote, quote_spanned};

use super::{Expansion, field_constant};
use crate::model::Limit;
use crate::names::{BUDGET, TIMES};
use crate::resource_source::ResourceSource;
use crate::tokens::{Spans, name_self};
use crate::value::Value;

const SWITCHES: [&str; 4] = ["read_only", "setup", "validate", "reset"];

impl Expansion<'_> {
    pub(super) fn constants(&self) -> TokenStream {
        let Self { core, model, .. } = self;
        let limits = model.limits.iter().map(|limit| self.write_limit(limit));
        let others = self.write_others();
        let none = self.no_options();
        let options = quote!(#none #(#limits)* #others);
        let options = name_self(options, &model.input.ident);
        let fields = model.limits.iter().map(|limit| self.field(limit));
        let assertions = self.assertions();
        quote! {
            const __POOL_OPTIONS: #core::Options = #options;
            #(#fields)*
            #(#assertions)*
        }
    }

    /// The call that writes `value` as the limit, naming its field if it has one.
    pub(super) fn write(&self, limit: &Limit, value: &TokenStream) -> TokenStream {
        let (core, option) = (&self.core, self.option(&limit.option));
        match limit.field.map(|(field, _)| self.field_path(field)) {
            Some(path) => quote!(.supplied(#option, #value, #core::Provenance::Field(#path))),
            None => quote!(.with(#option, #value)),
        }
    }

    fn write_limit(&self, limit: &Limit) -> TokenStream {
        let (core, option) = (&self.core, self.option(&limit.option));
        let value = limit.value.as_ref().map(|value| self.value(value));
        let mut calls = self.write(limit, &value.unwrap_or(quote!(#core::Value::Pending)));
        if let Some(ceiling) = limit.at_most.as_ref().map(|value| self.value(value)) {
            calls.extend(quote!(.at_most(#option, #ceiling)));
        }
        calls
    }

    fn write_others(&self) -> TokenStream {
        let Self { core, model, .. } = self;
        let mut calls = TokenStream::new();
        // A misspelt option counts as having an unknown value, so its default causes no second error.
        for name in BUDGET.iter().chain(&["max_size"]) {
            if model.mentions(name) && model.limit(name).is_none() {
                let option = self.option(name);
                calls.extend(quote!(.with(#option, #core::Value::Pending)));
            }
        }
        for name in SWITCHES.into_iter().filter(|name| model.mentions(name)) {
            let option = self.option(name);
            let on = name == "read_only" || model.hook(name).is_some();
            calls.extend(quote!(.with(#option, #core::Value::Switch(#on))));
        }
        if matches!(model.source, ResourceSource::Own(_)) {
            calls.extend(quote!(.with_own_resource()));
        }
        calls
    }

    fn value(&self, value: &Value) -> TokenStream {
        let (core, spans) = (&self.core, Spans::on(value));
        match value {
            Value::Count(expr) => spans.call(quote!(#core::Value::Count), expr),
            Value::Never(_) => quote!(#core::Value::Time(#core::TimeLimit::Never)),
            Value::Time(expr) => {
                let time = spans.call(quote!(#core::Time), expr);
                quote_spanned!(spans.first=> #time.as_duration_or_time_limit())
            }
        }
    }

    /// Checks a field's type in a single constant, so that a wrong type gives only one error.
    fn field(&self, limit: &Limit) -> Option<TokenStream> {
        let (core, (_, ty)) = (&self.core, limit.field?);
        let name = field_constant(&limit.option);
        let is_time = TIMES.contains(&limit.option.as_str());
        let kind = format_ident!("{}_field", if is_time { "time" } else { "count" });
        Some(quote!(const #name: #core::Field<#ty> = #core::#kind::<#ty>();))
    }

    /// The options before any is written, with the connector's constants if a free constant can
    /// name its type. If not, the rules that need them are applied by `new` alone.
    fn no_options(&self) -> TokenStream {
        let core = &self.core;
        match &self.model.source {
            ResourceSource::Connector(_, ty) if !self.is_generic(ty) => {
                quote!({ use #core::NoConnector as _; #core::OptionsFor::<#ty>::NONE })
            }
            _ => quote!(#core::Options::NONE),
        }
    }

    /// One free constant for each option, as `cargo check` evaluates no other kind, and each
    /// reports one error.
    fn assertions(&self) -> Vec<TokenStream> {
        let Self { core, model, .. } = self;
        let mut assertions = Vec::new();
        let mut assert = |method: TokenStream, option: &str, target: &dyn ToTokens| {
            let option = self.option(option);
            let arguments = quote!(&__POOL_OPTIONS, #option);
            let call = Spans::on(target).call(quote!(#core::Options::#method), arguments);
            assertions.push(quote!(const _: () = #call;));
        };
        for limit in &model.limits {
            match &limit.value {
                Some(value) => assert(quote!(assert), &limit.option, value),
                None => assert(quote!(assert), &limit.option, &limit.key),
            }
            if let Some(ceiling) = &limit.at_most {
                assert(quote!(assert_ceiling), &limit.option, ceiling);
            }
        }
        let part_of_budget = || Some(&BUDGET.iter().find_map(|it| model.limit(it))?.key);
        if let Some(budget) = model
            .item("budget")
            .map(|it| &it.key)
            .or_else(part_of_budget)
        {
            for option in ["max_size", "server", "instances"] {
                if model.limit(option).is_none() {
                    assert(quote!(assert), option, budget);
                }
            }
        }
        for item in SWITCHES.iter().filter_map(|name| model.item(name)) {
            assert(quote!(assert), &item.name, item);
        }
        if model.item("reset").is_none() {
            assert(quote!(assert), "reset", &model.input.ident);
        }
        assertions
    }
}
