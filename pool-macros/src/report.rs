//! All of a struct's mistakes, gathered for one compile.

use std::fmt::Display;

use proc_macro2::TokenStream;
use quote::ToTokens;
use syn::Error;

#[derive(Default)]
pub struct Report(Vec<Error>);

impl Report {
    pub fn add(&mut self, tokens: impl ToTokens, message: impl Display) {
        self.0.push(Error::new_spanned(tokens, message));
    }

    /// Keeps the error, and lets the caller go on without the value.
    pub fn take<T>(&mut self, result: syn::Result<T>) -> Option<T> {
        result.map_err(|error| self.0.push(error)).ok()
    }

    /// Takes the latest error out, for the caller to put somewhere else in the output.
    pub fn pop(&mut self) -> TokenStream {
        self.0
            .pop()
            .map(Error::into_compile_error)
            .unwrap_or_default()
    }

    pub fn into_tokens(self) -> TokenStream {
        self.0.into_iter().map(Error::into_compile_error).collect()
    }
}

pub fn refuse<T>(tokens: impl ToTokens, message: impl Display) -> syn::Result<T> {
    Err(Error::new_spanned(tokens, message))
}
