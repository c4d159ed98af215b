//! The generated `from_env`, of the configuration and of its pool.

use proc_macro2::TokenStream;
use quote::{format_ident, quote};
use syn::{Generics, Lit, Type};

use crate::field::Field;
use crate::model::Model;
use crate::tokens::{find_generic, inside_option};
use crate::value::literal;

pub fn expand(model: &Model, generics: &Generics) -> Option<TokenStream> {
    if !model.reads_variables() {
        return None;
    }
    let (core, config, pool) = (model.core(), model.config(), &model.pool);
    let (parameters, arguments, bounds) = generics.split_for_impl();
    let names = model.fields.iter().map(|field| field.name);
    let locals: Vec<_> = (0..model.fields.len())
        .map(|index| format_ident!("__field{index}"))
        .collect();
    let reads = model.fields.iter().map(|field| read(model, field));

    let from_variables = model.fields.iter().filter(|field| field.variable.is_some());
    let parsed = from_variables
        .clone()
        .map(|field| inside_option(field.ty).unwrap_or(field.ty));
    let generic = parsed.filter(|ty| find_generic(ty, generics).is_some());
    let variables =
        from_variables.filter_map(|field| Some(format!("`{}`", field.variable.as_ref()?.value())));
    let doc = format!(
        "Reads the configuration from {}.",
        variables.collect::<Vec<_>>().join(", ")
    );
    let visibility = &model.input.vis;
    let signature = quote! {
        #[doc = #doc]
        ///
        /// # Errors
        ///
        /// Names every variable that is missing, cannot be parsed or breaks a rule.
        #visibility fn from_env() -> ::core::result::Result<Self, #core::ConfigError>
        where #(#generic: #core::FromVariable,)*
    };
    Some(quote! {
        impl #parameters #config #bounds {
            #signature {
                let mut __env = #core::Environment::of::<Self>();
                #(let #locals = #reads;)*
                __env.finish(move || ::core::option::Option::Some(Self { #(#names: #locals?,)* }))
            }
        }

        impl #parameters #pool #arguments #bounds {
            #signature {
                Self::new(<#config>::from_env()?)
            }
        }
    })
}

/// An expression for the field's value, which is `None` after a mistake.
fn read(model: &Model, field: &Field) -> TokenStream {
    let (some, none) = (
        quote!(::core::option::Option::Some),
        quote!(::core::option::Option::None),
    );
    let ty = field.ty;
    if let Some(limit) = field.limit() {
        let variable = field
            .variable
            .as_ref()
            .map_or(none, |name| quote!(#some(#name)));
        let option = model.option(limit);
        return quote!(__env.limit::<#ty>(#option, #variable));
    }
    let inner = inside_option(ty);
    let parsed = inner.unwrap_or(ty);
    let wrap = inner.map(|_| quote!(.map(#some)));
    let fallback = match (&field.default, &field.variable) {
        (Some(text), _)
            if matches!(literal(text), Some(Lit::Str(_))) && !matches!(ty, Type::Reference(_)) =>
        {
            let path = model.field_path(field.name);
            quote!(__env.parse_default::<#parsed>(#path, #text) #wrap)
        }
        (Some(value), _) => quote!(#some::<#ty>(#value)),
        (None, Some(_)) if inner.is_some() => quote!(#some(#none)),
        (None, Some(variable)) => quote!(__env.missing(#variable)),
        (None, None) => none.clone(),
    };
    let Some(variable) = &field.variable else {
        return fallback;
    };
    quote! {
        match __env.optional::<#parsed>(#variable) {
            #some(#none) => #fallback,
            __read => __read.flatten() #wrap,
        }
    }
}
