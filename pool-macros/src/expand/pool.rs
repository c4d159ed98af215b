//! The pool's type: a `Lender` under a name of its own.

use proc_macro2::TokenStream;
use quote::quote;
use syn::ext::IdentExt;

use super::Expansion;
use crate::resource_source::ResourceSource;

impl Expansion<'_> {
    pub(super) fn pool_type(&self) -> TokenStream {
        let Self {
            core,
            config,
            generics,
            model,
            ..
        } = self;
        let (visibility, name, bounds) = (&model.input.vis, &model.pool, &generics.where_clause);
        let doc = format!(
            "The pool that a [`{}`] configures.\n\n\
             Clones share it. Its methods are those of the `Lender` that it derefs to.",
            model.input.ident.unraw()
        );
        quote! {
            #[doc = #doc]
            #visibility struct #name #generics (#core::Lender<#config>) #bounds;
        }
    }

    pub(super) fn pool_impls(&self) -> TokenStream {
        let Self {
            core,
            config,
            flavor,
            pool,
            model,
            ..
        } = self;
        let (visibility, label) = (&model.input.vis, model.pool.unraw().to_string());
        let of_pool = |name: TokenStream| self.derived_impl(&name, pool);
        let inherent = self.impl_of(pool);
        let assemble = of_pool(quote!(#core::Assemble));
        let source = of_pool(quote!(#core::adapter::Source));
        let deref = of_pool(quote!(::core::ops::Deref));
        let clone = of_pool(quote!(::core::clone::Clone));
        let debug = of_pool(quote!(::core::fmt::Debug));
        let (writable, as_connector) = (self.writable(), self.as_connector());
        quote! {
            #inherent {
                /// Checks the configuration and makes the pool, with no I/O and no runtime.
                ///
                /// # Errors
                ///
                /// If a field breaks a rule, or the connector cannot honour a setting.
                #visibility fn new(
                    config: #config,
                ) -> ::core::result::Result<Self, #core::ConfigError> {
                    Self::builder(config).build()
                }

                /// Like [`new`](Self::new), for a pool that needs a label or an event listener.
                #visibility fn builder(config: #config) -> #core::Builder<Self> {
                    #core::builder(config, #label)
                }
            }

            #assemble {
                type Connector = #config;

                fn runner() -> #core::AnyRunner<#config> {
                    #flavor::runner::<#core::Derived, #config>()
                }

                fn assemble(__lender: #core::Lender<#config>) -> Self {
                    Self(__lender)
                }
            }

            #source {
                type Resource = #core::Resource<#config>;

                fn origin(&self) -> #core::adapter::Origin<'_, Self::Resource> {
                    #core::adapter::Origin::Pool(&self.0)
                }
            }

            #deref {
                type Target = #core::Lender<#config>;

                #[inline]
                fn deref(&self) -> &Self::Target {
                    &self.0
                }
            }

            #clone {
                fn clone(&self) -> Self {
                    Self(::core::clone::Clone::clone(&self.0))
                }
            }

            #debug {
                fn fmt(&self, __f: &mut ::core::fmt::Formatter<'_>) -> ::core::fmt::Result {
                    ::core::fmt::Debug::fmt(&self.0, __f)
                }
            }

            #writable
            #as_connector
        }
    }

    fn writable(&self) -> Option<TokenStream> {
        let core = &self.core;
        let heads =
            [&self.pool, &self.config].map(|it| self.derived_impl(&quote!(#core::Writable), it));
        self.model
            .item("read_only")
            .is_none()
            .then(|| quote!(#(#heads {})*))
    }

    /// How an adapter finds its connector inside a configuration.
    fn as_connector(&self) -> Option<TokenStream> {
        let ResourceSource::Connector(field, ty) = &self.model.source else {
            return None;
        };
        let head = self.derived_impl(&quote!(::core::convert::AsRef<#ty>), &self.config);
        Some(quote!(#head { fn as_ref(&self) -> &#ty { &self.#field } }))
    }

    fn derived_impl(&self, name: &TokenStream, target: &TokenStream) -> TokenStream {
        let head = self.impl_of(quote!(#name for #target));
        quote!(#[automatically_derived] #head)
    }
}
