//! The generated code, one file for each part of it.

mod config;
mod from_env;
mod options;
mod pool;

use proc_macro2::{Ident, TokenStream};
use quote::{ToTokens, format_ident, quote};
use syn::ext::IdentExt;
use syn::{Generics, Type, parse_quote};

use crate::model::Model;
use crate::resource_source::ResourceSource;
use crate::tokens::find_generic;

pub fn expand(model: &Model) -> TokenStream {
    let expansion = Expansion::new(model);
    let pool = expansion.pool_type();
    let unnamed = [
        expansion.constants(),
        expansion.config_impl(),
        expansion.pool_impls(),
        expansion.env_impls(),
    ];
    quote! {
        #pool
        const _: () = { #(#unnamed)* };
    }
}

/// A model, and the tokens that every part of its code needs.
struct Expansion<'a> {
    model: &'a Model<'a>,
    /// The module that holds all that generated code names.
    core: TokenStream,
    flavor: TokenStream,
    config: TokenStream,
    pool: TokenStream,
    /// The struct's generics, with what a pool needs of them.
    generics: Generics,
}

impl<'a> Expansion<'a> {
    fn new(model: &'a Model<'a>) -> Self {
        let (krate, config, pool) = (&model.krate, &model.input.ident, &model.pool);
        let (_, arguments, _) = model.input.generics.split_for_impl();
        let flavor = format_ident!("{}", if model.blocking { "Plain" } else { "Async" });
        let mut this = Self {
            model,
            core: quote!(#krate::derive),
            flavor: quote!(#krate::derive::#flavor),
            config: quote!(#config #arguments),
            pool: quote!(#pool #arguments),
            generics: model.input.generics.clone(),
        };
        if !this.generics.params.is_empty() {
            this.bound_generics();
        }
        this
    }

    fn bound_generics(&mut self) {
        let Self {
            core,
            config,
            flavor,
            ..
        } = &*self;
        let send = quote!(::core::marker::Send + 'static);
        let mut bounds: Vec<syn::WherePredicate> =
            vec![parse_quote!(#config: ::core::marker::Sync + #send)];
        match &self.model.source {
            ResourceSource::Connector(_, ty) if self.is_generic(ty) => {
                bounds.push(parse_quote!(#ty: #core::Drive<#flavor>));
            }
            ResourceSource::Own(ty) if self.is_generic(ty) => bounds.push(parse_quote!(#ty: #send)),
            _ => {}
        }
        self.generics.make_where_clause().predicates.extend(bounds);
    }

    fn is_generic(&self, ty: &Type) -> bool {
        find_generic(ty, &self.generics).is_some()
    }

    /// The head of an impl: `target` is a type, or `Trait for Type`.
    fn impl_of(&self, target: impl ToTokens) -> TokenStream {
        let (parameters, _, bounds) = self.generics.split_for_impl();
        quote!(impl #parameters #target #bounds)
    }

    fn option(&self, name: &str) -> TokenStream {
        let capitalize = |word: &str| word[..1].to_uppercase() + &word[1..];
        let variant = format_ident!("{}", name.split('_').map(capitalize).collect::<String>());
        let core = &self.core;
        quote!(#core::PoolOption::#variant)
    }

    /// How an error at run time names a field.
    fn field_path(&self, field: &Ident) -> String {
        format!("{}::{}", self.model.input.ident.unraw(), field.unraw())
    }
}

/// The constant that converts between a limit and the field that supplies it.
fn field_constant(option: &str) -> Ident {
    format_ident!("__POOL_{}", option.to_uppercase())
}
