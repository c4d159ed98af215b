//! Looking into the user's tokens, and pointing the compiler back at them.

use proc_macro2::{Delimiter, Group, Ident, Span, TokenStream, TokenTree};
use quote::{ToTokens, quote};
use syn::{Expr, GenericArgument, Generics, PathArguments, Type};

/// The spans of the first and last tokens. Stable Rust cannot join them, but the compiler does
/// for an expression that starts with one and ends with the other.
#[derive(Clone, Copy)]
pub struct Spans {
    pub first: Span,
    pub last: Span,
}

impl Spans {
    pub fn on(tokens: impl ToTokens) -> Self {
        let mut spans = tokens.into_token_stream().into_iter().map(|it| it.span());
        let first = spans.next().unwrap_or_else(Span::call_site);
        let last = spans.last().unwrap_or(first);
        Self { first, last }
    }

    /// Gives `tokens` these spans, so that an error in them underlines the user's tokens.
    pub fn respan(self, tokens: TokenStream) -> TokenStream {
        let mut tokens: Vec<_> = tokens.into_iter().collect();
        let last = tokens.pop().map(|token| with_span(token, self.last));
        let others = tokens.into_iter().map(|token| with_span(token, self.first));
        others.chain(last).collect()
    }

    /// `callee(arguments)`, with these spans. The arguments keep their own spans.
    pub fn call(self, callee: TokenStream, arguments: impl ToTokens) -> TokenStream {
        self.respan(quote!(#callee(#arguments)))
    }
}

fn with_span(mut token: TokenTree, span: Span) -> TokenTree {
    // `$crate` finds its crate by its span.
    if !matches!(&token, TokenTree::Ident(ident) if ident == "$crate") {
        token.set_span(span);
    }
    token
}

/// The first mention of one of a generic struct's parameters, or of `Self`, which has them all.
pub fn find_generic(tokens: impl ToTokens, generics: &Generics) -> Option<Ident> {
    let is_generic = |ident: &Ident| {
        (ident == "Self" && !generics.params.is_empty())
            || generics.type_params().any(|it| it.ident == *ident)
            || generics.const_params().any(|it| it.ident == *ident)
    };
    (tokens.into_token_stream().into_iter()).find_map(|token| match token {
        TokenTree::Ident(ident) => is_generic(&ident).then_some(ident),
        TokenTree::Group(group) => find_generic(group.stream(), generics),
        _ => None,
    })
}

/// Spells out `Self`, for use outside an impl.
pub fn name_self(tokens: TokenStream, name: &Ident) -> TokenStream {
    let named = |token| match token {
        TokenTree::Ident(ident) if ident == "Self" => {
            with_span(name.clone().into(), ident.span()).into()
        }
        TokenTree::Group(group) => {
            regroup(&group, group.delimiter(), name_self(group.stream(), name))
        }
        other => other.into(),
    };
    tokens.into_iter().map(named).collect()
}

/// Puts in parentheses what `macro_rules!` grouped invisibly. The compiler ignores such groups in a
/// derive's output, so `$size * 2` would be 5 for `1 + 2`.
pub fn keep_precedence(tokens: TokenStream) -> TokenStream {
    let kept = |token| match token {
        TokenTree::Group(group) => {
            let delimiter = match (group.delimiter(), syn::parse2(group.stream())) {
                (Delimiter::None, Ok(Expr::Binary(_) | Expr::Cast(_))) => Delimiter::Parenthesis,
                (delimiter, _) => delimiter,
            };
            regroup(&group, delimiter, keep_precedence(group.stream()))
        }
        other => other.into(),
    };
    tokens.into_iter().map(kept).collect()
}

fn regroup(old: &Group, delimiter: Delimiter, tokens: TokenStream) -> TokenStream {
    let mut group = Group::new(delimiter, tokens);
    group.set_span(old.span());
    group.into_token_stream()
}

/// The last segment of a type's path, such as `Duration` or `Option<T>`.
pub fn last_segment(ty: &Type) -> Option<&syn::PathSegment> {
    match ty {
        Type::Path(ty) => ty.path.segments.last(),
        Type::Group(ty) => last_segment(&ty.elem),
        _ => None,
    }
}

/// The `T` of a type that is written as `Option<T>`.
pub fn inside_option(ty: &Type) -> Option<&Type> {
    let segment = last_segment(ty).filter(|segment| segment.ident == "Option")?;
    match &segment.arguments {
        PathArguments::AngleBracketed(list) => match list.args.first()? {
            GenericArgument::Type(inner) => Some(inner),
            _ => None,
        },
        _ => None,
    }
}
