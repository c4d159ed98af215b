//! The `from_env` of the configuration, and of its pool.

use proc_macro2::TokenStream;
use quote::{format_ident, quote};
use syn::{Lit, Type};

use super::{Expansion, field_constant};
use crate::field::Field;
use crate::tokens::inside_option;
use crate::value::literal;

impl Expansion<'_> {
    pub(super) fn env_impls(&self) -> TokenStream {
        let Self {
            core,
            config,
            model,
            ..
        } = self;
        if !model.reads_variables() {
            return TokenStream::new();
        }
        let names = model.fields.iter().map(|field| field.name);
        let local = |index| format_ident!("__field{index}");
        let locals: Vec<_> = (0..model.fields.len()).map(local).collect();
        let reads = model.fields.iter().map(|field| self.read(field));
        let (of_config, of_pool) = (self.impl_of(config), self.impl_of(&self.pool));
        let signature = self.env_signature();
        quote! {
            #of_config {
                #signature {
                    let mut __env = #core::Environment::of::<Self>();
                    #(let #locals = #reads;)*
                    __env.finish(move || ::core::option::Option::Some(Self { #(#names: #locals?,)* }))
                }
            }

            #of_pool {
                #signature {
                    Self::new(<#config>::from_env()?)
                }
            }
        }
    }

    fn env_signature(&self) -> TokenStream {
        let (core, visibility) = (&self.core, &self.model.input.vis);
        let (mut variables, mut generic) = (Vec::new(), Vec::new());
        for field in &self.model.fields {
            if let Some(variable) = &field.variable {
                variables.push(format!("`{}`", variable.value()));
                generic.extend(Some(parsed_type(field)).filter(|ty| self.is_generic(ty)));
            }
        }
        let doc = format!("Reads the configuration from {}.", variables.join(", "));
        quote! {
            #[doc = #doc]
            ///
            /// # Errors
            ///
            /// Names every variable that is missing, cannot be parsed or breaks a rule.
            #visibility fn from_env() -> ::core::result::Result<Self, #core::ConfigError>
            where #(#generic: #core::FromVariable,)*
        }
    }

    /// An expression for the field's value, which is `None` after a mistake.
    fn read(&self, field: &Field) -> TokenStream {
        let some = quote!(::core::option::Option::Some);
        let none = quote!(::core::option::Option::None);
        if let Some(limit) = self.model.limit_of(field) {
            let (option, constant) = (self.option(&limit.option), field_constant(&limit.option));
            let variable = field
                .variable
                .as_ref()
                .map_or(none, |it| quote!(#some(#it)));
            return quote!(__env.limit(&#constant, #option, #variable));
        } else if field.limit().is_some() {
            return none;
        }
        let (ty, parsed) = (field.ty, parsed_type(field));
        let wrap = inside_option(ty).map(|_| quote!(.map(#some)));
        let is_text = |expr| matches!(literal(expr), Some(Lit::Str(_)));
        let fallback = match (&field.default, &field.variable) {
            (Some(text), _) if is_text(text) && !matches!(ty, Type::Reference(_)) => {
                let path = self.field_path(field.name);
                quote!(__env.parse_default::<#parsed>(#path, #text) #wrap)
            }
            (Some(value), _) => quote!({ let __default: #ty = #value; #some(__default) }),
            (None, Some(_)) if wrap.is_some() => quote!(#some(#none)),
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
}

fn parsed_type<'a>(field: &Field<'a>) -> &'a Type {
    inside_option(field.ty).unwrap_or(field.ty)
}
