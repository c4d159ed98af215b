//! The `Config` impl, which points the core at the user's fields and hooks.

use proc_macro2::{Ident, Span, TokenStream};
use quote::{quote, quote_spanned};
use syn::ExprPath;
use syn::ext::IdentExt;

use super::{Expansion, field_constant};
use crate::resource_source::ResourceSource;
use crate::tokens::Spans;

impl Expansion<'_> {
    pub(super) fn config_impl(&self) -> TokenStream {
        let Self {
            core,
            config,
            flavor,
            model,
            ..
        } = self;
        let head = self.impl_of(quote!(#core::Config for #config));
        let name = model.input.ident.unraw().to_string();
        let fields = model.limits.iter().filter_map(|limit| {
            let (constant, (field, _)) = (field_constant(&limit.option), limit.field?);
            Some(self.write(limit, &quote!(#constant.value(&self.#field))))
        });
        let (shared, exclusive) = match &model.source {
            ResourceSource::Connector(field, _) => (quote!(&self.#field), quote!(&mut self.#field)),
            _ => (
                quote!(#core::NoopConnector::get()),
                quote!(#core::NoopConnector::get()),
            ),
        };
        let ((connector, resource), hooks) = (self.types(), self.hooks());
        quote! {
            #[automatically_derived]
            #head {
                type Flavor = #flavor;
                type Connector = #connector;
                type OwnResource = #resource;
                const CONFIG_NAME: &'static str = #name;
                const POOL_OPTIONS: #core::Options = __POOL_OPTIONS;

                fn pool_options(&self) -> #core::Options {
                    __POOL_OPTIONS #(#fields)*
                }

                #[inline]
                fn pool_connector(&self) -> &Self::Connector {
                    #shared
                }

                fn pool_connector_mut(&mut self) -> &mut Self::Connector {
                    #exclusive
                }

                #(#hooks)*
            }
        }
    }

    /// The types of the connector, and of a resource of the user's own.
    fn types(&self) -> (TokenStream, TokenStream) {
        let core = &self.core;
        match &self.model.source {
            ResourceSource::Connector(_, ty) if self.is_generic(ty) => (quote!(#ty), quote!(())),
            ResourceSource::Connector(_, ty) => {
                let vetted = quote!(#core::Checked<#ty, { #core::check_connector::<#ty>() }>);
                (Spans::on(ty).respan(vetted), quote!(()))
            }
            ResourceSource::Own(ty) => (quote!(#core::NoopConnector<Self>), quote!(#ty)),
            // The compiler reports no further errors for anything whose type contains an error.
            ResourceSource::Unknown(error) => {
                (quote!(#core::NoopConnector<[(); #error]>), quote!(()))
            }
        }
    }

    fn hooks(&self) -> Vec<TokenStream> {
        let connect = match &self.model.source {
            ResourceSource::Connector(..) => self.permanent_hook(),
            ResourceSource::Own(_) => self.connect_hook(),
            ResourceSource::Unknown(_) => return Vec::new(),
        };
        let core = &self.core;
        let calls = ["setup", "validate", "reset", "is_broken"].map(|it| self.builder_call(it));
        let others = quote! {
            fn with_pool_hooks<__P: #core::Assemble<Connector = Self>>(
                __builder: #core::Builder<__P>,
            ) -> #core::Builder<__P> {
                #(#calls)*
                __builder
            }
        };
        connect.into_iter().chain([others]).collect()
    }

    fn permanent_hook(&self) -> Option<TokenStream> {
        let core = &self.core;
        let call = call(self.model.hook("permanent")?, "__error");
        Some(quote!(fn permanent_hook(__error: &#core::ConnectorError<Self>) -> bool { #call }))
    }

    fn connect_hook(&self) -> Option<TokenStream> {
        let Self {
            core,
            flavor,
            model,
            ..
        } = self;
        let path = model.hook("connect")?;
        let (spans, connect) = (Spans::on(path), call(path, "__config"));
        let permanent = model.hook("permanent").map(|path| call(path, "__error"));
        let permanent = permanent.unwrap_or(quote!(false));
        let mut arguments = quote_spanned!(spans.first=> move || #connect,);
        arguments.extend(quote!(|__error| #permanent));
        let body = spans.call(quote!(#core::connect::<Self, #flavor, _, _>), arguments);
        let returned = spans.respan(quote!(impl #core::Connecting<Self>));
        Some(quote! {
            fn connect_hook(&self) -> #returned {
                let __config = self;
                #body
            }
        })
    }

    /// The statement that passes one hook to the builder. Errors in it point at the hook's path.
    fn builder_call(&self, name: &str) -> Option<TokenStream> {
        let Self { core, flavor, .. } = self;
        let path = self.model.hook(name)?;
        let spans = Spans::on(path);
        let [config, resource] = ["__config", "__resource"].map(|it| argument(path, it));
        let call = spans.call(quote!(#core::call_hook), quote!(#path, #config, #resource));
        if name == "is_broken" {
            return Some(
                quote!(let __builder = __builder.__is_broken(|__config, __resource| #call);),
            );
        }
        let started = spans.call(quote!(#core::start_hook::<#flavor, _, _>), call);
        let option = self.option(name);
        Some(quote!(let __builder = __builder.__hook(#option, |__config, __resource| #started);))
    }
}

fn call(path: &ExprPath, name: &str) -> TokenStream {
    let argument = argument(path, name);
    quote_spanned!(Spans::on(path).last=> #path(#argument))
}

/// An argument that is located at `path`, so that a wrong signature is reported there.
fn argument(path: &ExprPath, name: &str) -> Ident {
    Ident::new(name, Span::call_site().located_at(Spans::on(path).last))
}
