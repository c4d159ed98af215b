//! The generated code: the options as a constant, their assertions, the `Config` impl and the pool.

use proc_macro2::{Ident, Span, TokenStream};
use quote::{ToTokens, format_ident, quote, quote_spanned};
use syn::ext::IdentExt;
use syn::{ExprPath, Generics, parse_quote};

use crate::from_env;
use crate::model::{Limit, Model, Supply};
use crate::names::{BUDGET, TIMES};
use crate::tokens::{Blame, find_generic, name_self, respan};
use crate::value::Value;

pub fn expand(model: &Model) -> TokenStream {
    let (core, generics) = (model.core(), model.bounded_generics());
    let options = name_self(model.options(), &model.input.ident);
    let (assertions, config) = (model.assertions(), model.config_impl(&generics));
    let (pool, pool_impls) = (model.pool_type(&generics), model.pool_impls(&generics));
    let from_env = from_env::expand(model, &generics);
    quote! {
        #pool
        const _: () = {
            const __POOL_OPTIONS: #core::Options = #options;
            #assertions
            #config
            #pool_impls
            #from_env
        };
    }
}

impl Model<'_> {
    /// The module that holds all that generated code names.
    pub fn core(&self) -> TokenStream {
        let krate = &self.krate;
        quote!(#krate::derive)
    }

    /// The struct, with its parameters.
    pub fn config(&self) -> TokenStream {
        let (name, (_, parameters, _)) = (&self.input.ident, self.input.generics.split_for_impl());
        quote!(#name #parameters)
    }

    pub fn option(&self, name: &str) -> TokenStream {
        let capitalize = |word: &str| word[..1].to_uppercase() + &word[1..];
        let variant = format_ident!("{}", name.split('_').map(capitalize).collect::<String>());
        let core = self.core();
        quote!(#core::PoolOption::#variant)
    }

    /// How an error at run time names a field.
    pub fn field_path(&self, field: &Ident) -> String {
        format!("{}::{}", self.input.ident.unraw(), field.unraw())
    }

    fn flavor(&self) -> TokenStream {
        let core = self.core();
        if self.blocking {
            quote!(#core::Plain)
        } else {
            quote!(#core::Async)
        }
    }

    /// The struct's generics, and what a pool needs of them.
    fn bounded_generics(&self) -> Generics {
        let mut generics = self.input.generics.clone();
        if generics.params.is_empty() {
            return generics;
        }
        let (core, config, flavor) = (self.core(), self.config(), self.flavor());
        let is_generic = |ty: &syn::Type| find_generic(ty, &self.input.generics).is_some();
        let bounds = &mut generics.make_where_clause().predicates;
        bounds.push(parse_quote!(#config: ::core::marker::Send + ::core::marker::Sync + 'static));
        match &self.supply {
            Supply::Connector(_, ty) if is_generic(ty) => {
                bounds.push(parse_quote!(#ty: #core::Drive<#flavor>));
            }
            Supply::Own(ty) if is_generic(ty) => {
                bounds.push(parse_quote!(#ty: ::core::marker::Send + 'static));
            }
            _ => {}
        }
        generics
    }

    fn options(&self) -> TokenStream {
        let core = self.core();
        let mut options = quote!(#core::Options::NONE);
        for limit in &self.limits {
            let option = self.option(&limit.option);
            let value =
                (limit.value.as_ref()).map_or(quote!(#core::Value::Pending), |it| self.value(it));
            options.extend(match limit.field {
                Some((field, _)) => self.supplied(limit, field, &value),
                None => quote!(.with(#option, #value)),
            });
            if let Some(ceiling) = limit.at_most.as_ref().map(|it| self.value(it)) {
                options.extend(quote!(.at_most(#option, #ceiling)));
            }
        }
        // What a mistaken name was meant to set is unknown, not unset.
        for name in BUDGET.iter().chain(&["max_size"]) {
            if self.mentions(name) && self.limit(name).is_none() {
                let option = self.option(name);
                options.extend(quote!(.with(#option, #core::Value::Pending)));
            }
        }
        for name in ["read_only", "setup", "validate", "reset"] {
            if self.mentions(name) {
                let (option, on) = (
                    self.option(name),
                    name == "read_only" || self.hook(name).is_some(),
                );
                options.extend(quote!(.with(#option, #core::Value::Switch(#on))));
            }
        }
        if matches!(self.supply, Supply::Own(_)) && self.hook("validate").is_none() {
            options.extend(quote!(.with_nothing_to_validate()));
        }
        options
    }

    fn supplied(&self, limit: &Limit, field: &Ident, value: &TokenStream) -> TokenStream {
        let (core, option, path) = (
            self.core(),
            self.option(&limit.option),
            self.field_path(field),
        );
        quote!(.supplied(#option, #value, #core::Provenance::Field(#path)))
    }

    fn value(&self, value: &Value) -> TokenStream {
        let (core, blame) = (self.core(), Blame::on(value));
        match value {
            Value::Count(expr) => blame.call(quote!(#core::Value::Count), quote!(#expr)),
            Value::Never(_) => quote!(#core::Value::Time(#core::TimeLimit::Never)),
            Value::Time(expr) => {
                let time = blame.call(quote!(#core::Time), quote!(#expr));
                quote_spanned!(blame.0=> #time.as_duration_or_time_limit())
            }
        }
    }

    /// One free constant for each option, as only those are evaluated by `cargo check`, and each
    /// reports one error.
    fn assertions(&self) -> TokenStream {
        let core = self.core();
        let mut checks: Vec<(&str, &str, Blame)> = Vec::new();
        for limit in &self.limits {
            let blame = limit
                .value
                .as_ref()
                .map_or(Blame::on(&limit.key), Blame::on);
            checks.push(("assert", &limit.option, blame));
            if let Some(ceiling) = &limit.at_most {
                checks.push(("assert_ceiling", &limit.option, Blame::on(ceiling)));
            }
        }
        let part = BUDGET
            .iter()
            .find_map(|it| self.limit(it))
            .map(|it| &it.key);
        if let Some(budget) = self.item("budget").map(|it| &it.key).or(part) {
            let unwritten = ["max_size", "server", "instances"].into_iter();
            let unwritten = unwritten.filter(|it| self.limit(it).is_none());
            checks.extend(unwritten.map(|option| ("assert", option, Blame::on(budget))));
        }
        for name in ["read_only", "setup", "validate", "reset"] {
            match self.item(name) {
                Some(item) => checks.push(("assert", name, Blame::on(item))),
                None if name == "reset" => {
                    checks.push(("assert", name, Blame::on(&self.input.ident)))
                }
                None => {}
            }
        }
        let assertions = checks.into_iter().map(|(check, option, blame)| {
            let (check, option) = (Ident::new(check, Span::call_site()), self.option(option));
            let call = blame.call(
                quote!(#core::Options::#check),
                quote!(&__POOL_CHECKED, #option),
            );
            quote!(const _: () = #call;)
        });
        let connector = match &self.supply {
            Supply::Own(_) => Some(quote!(#core::Own<()>)),
            Supply::Connector(..) if self.input.generics.params.is_empty() => Some(self.config()),
            Supply::Connector(_, ty) if find_generic(ty, &self.input.generics).is_none() => {
                Some(quote!(#ty))
            }
            _ => None,
        };
        let beside = connector.map(|connector| quote!(.beside::<#connector>()));
        quote! {
            const __POOL_CHECKED: #core::Options = __POOL_OPTIONS #beside;
            #(#assertions)*
        }
    }

    fn config_impl(&self, generics: &Generics) -> TokenStream {
        let (core, config, flavor) = (self.core(), self.config(), self.flavor());
        let (parameters, _, bounds) = generics.split_for_impl();
        let name = self.input.ident.unraw().to_string();
        let own = quote!(#core::Own::get());
        let (connector, shared, exclusive) = match &self.supply {
            Supply::Connector(field, ty) => {
                (quote!(#ty), quote!(&self.#field), quote!(&mut self.#field))
            }
            Supply::Own(ty) => {
                let span = Blame::on(ty).0;
                let core = respan(&core, span);
                (quote_spanned!(span=> #core::Own<#ty>), own.clone(), own)
            }
            Supply::Unknown(error) => (error.to_compile_error(), quote!(loop {}), quote!(loop {})),
        };
        let supplied = self.limits.iter().filter_map(|limit| {
            let (field, ty) = limit.field?;
            let of = if TIMES.contains(&limit.option.as_str()) {
                quote!(of_time)
            } else {
                quote!(of_count)
            };
            let value = quote!(#core::Value::#of::<#ty>(&self.#field));
            Some(self.supplied(limit, field, &value))
        });
        let (connect, hooks) = (
            self.connect_hook(),
            ["setup", "validate", "reset"].map(|it| self.resource_hook(it)),
        );
        quote! {
            #[automatically_derived]
            impl #parameters #core::Config for #config #bounds {
                type Flavor = #flavor;
                type Connector = #connector;
                const CONFIG_NAME: &'static str = #name;
                const POOL_OPTIONS: #core::Options = __POOL_OPTIONS;

                fn pool_options(&self) -> #core::Options {
                    __POOL_OPTIONS #(#supplied)*
                }

                #[inline]
                fn pool_connector(&self) -> &Self::Connector {
                    #shared
                }

                fn pool_connector_mut(&mut self) -> &mut Self::Connector {
                    #exclusive
                }

                #connect
                #(#hooks)*
            }
        }
    }

    fn connect_hook(&self) -> Option<TokenStream> {
        let (core, flavor) = (self.core(), self.flavor());
        let permanent = self
            .hook("permanent")
            .map(|path| call_hook(path, "__error"));
        let Supply::Own(_) = &self.supply else {
            return permanent.map(|permanent| {
                quote!(fn permanent_hook(__error: &#core::ConnectorError<Self>) -> bool { #permanent })
            });
        };
        let path = self.hook("connect")?;
        let (blame, connect) = (Blame::on(path), call_hook(path, "__config"));
        let permanent = permanent.unwrap_or(quote!(false));
        let arguments = quote_spanned!(blame.0=> move || #connect, |__error| #permanent);
        let call = blame.call(
            quote!(#flavor::connect::<#core::Resource<Self>, _, _>),
            arguments,
        );
        Some(quote! {
            fn connect_hook(&self) -> impl ::core::future::Future<
                Output = ::core::result::Result<#core::Resource<Self>, #core::Failure>,
            > + ::core::marker::Send {
                let __config = self;
                #call
            }
        })
    }

    fn resource_hook(&self, name: &str) -> Option<TokenStream> {
        let (core, flavor, path) = (self.core(), self.flavor(), self.hook(name)?);
        let (blame, hook) = (Blame::on(path), call_hook(path, "__resource"));
        let call = blame.call(
            quote!(#flavor::hook),
            quote_spanned!(blame.0=> move || #hook),
        );
        let method = format_ident!("{name}_hook");
        Some(quote! {
            #[inline]
            fn #method(__resource: &mut #core::Resource<Self>) -> impl #core::Hook {
                #call
            }
        })
    }

    fn pool_type(&self, generics: &Generics) -> TokenStream {
        let (core, config, pool, visibility) =
            (self.core(), self.config(), &self.pool, &self.input.vis);
        let bounds = &generics.where_clause;
        let doc = format!(
            "The pool that a [`{}`] configures. Clones share it, and its methods are those of the \
             `Lender` that it derefs to.",
            self.input.ident.unraw()
        );
        quote! {
            #[doc = #doc]
            #visibility struct #pool #generics (#core::Lender<#config>) #bounds;
        }
    }

    fn pool_impls(&self, generics: &Generics) -> TokenStream {
        let (core, config, flavor, pool) = (self.core(), self.config(), self.flavor(), &self.pool);
        let (parameters, arguments, bounds) = generics.split_for_impl();
        let (label, visibility) = (pool.unraw().to_string(), &self.input.vis);
        let implement = |name: TokenStream, target: &dyn ToTokens, body: TokenStream| quote!(#[automatically_derived] impl #parameters #name for #target #bounds { #body });
        let pool = quote!(#pool #arguments);
        let mut impls = vec![
            implement(
                quote!(#core::Assemble),
                &pool,
                quote! {
                    fn assemble(__parts: #core::Parts<#config>) -> Self {
                        Self(#flavor::start(__parts))
                    }
                },
            ),
            implement(
                quote!(#core::Source),
                &pool,
                quote! {
                    type Connector = #config;

                    #[inline]
                    fn origin(&self) -> #core::Origin<'_, #config> {
                        #core::Origin::Pool(&self.0)
                    }
                },
            ),
            implement(
                quote!(::core::ops::Deref),
                &pool,
                quote! {
                    type Target = #core::Lender<#config>;

                    #[inline]
                    fn deref(&self) -> &Self::Target {
                        &self.0
                    }
                },
            ),
            implement(
                quote!(::core::clone::Clone),
                &pool,
                quote! {
                    fn clone(&self) -> Self {
                        Self(::core::clone::Clone::clone(&self.0))
                    }
                },
            ),
            implement(
                quote!(::core::fmt::Debug),
                &pool,
                quote! {
                    fn fmt(&self, __f: &mut ::core::fmt::Formatter<'_>) -> ::core::fmt::Result {
                        ::core::fmt::Debug::fmt(&self.0, __f)
                    }
                },
            ),
        ];
        if self.item("read_only").is_none() {
            impls.extend(
                [&pool, &config].map(|it| implement(quote!(#core::Writable), it, quote!())),
            );
        }
        if let Supply::Connector(field, ty) = &self.supply {
            let body = quote!(fn as_ref(&self) -> &#ty { &self.#field });
            impls.push(implement(
                quote!(::core::convert::AsRef<#ty>),
                &config,
                body,
            ));
        }
        quote! {
            #(#impls)*

            impl #parameters #pool #bounds {
                /// Checks the configuration and makes the pool. It does no I/O and needs no runtime.
                ///
                /// # Errors
                ///
                /// If a field breaks a rule, or the connector cannot honour a setting.
                #visibility fn new(config: #config) -> ::core::result::Result<Self, #core::ConfigError> {
                    Self::builder(config).build()
                }

                /// Like [`new`](Self::new), for a pool that needs a label or an event listener.
                #visibility fn builder(config: #config) -> #core::Builder<Self> {
                    #core::builder(config, #label)
                }
            }
        }
    }
}

/// `path(argument)`, with the argument shown at the path, so that a wrong signature is too.
fn call_hook(path: &ExprPath, argument: &str) -> TokenStream {
    let span = Blame::on(path).1;
    let argument = Ident::new(argument, Span::call_site().located_at(span));
    quote_spanned!(span=> #path(#argument))
}
