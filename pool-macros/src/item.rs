//! Splitting `#[pool(..)]` into items, so that one mistake does not hide the next.

use proc_macro2::{Delimiter, Ident, TokenStream, TokenTree};
use quote::ToTokens;
use syn::parse::Parse;
use syn::{Attribute, Meta};

use crate::report::{Report, refuse};
use crate::tokens::keep_precedence;

/// `key`, `key = value` or `key(list)`.
#[derive(Clone)]
pub struct Item {
    pub key: Ident,
    /// The key as text.
    pub name: String,
    /// All that follows the key.
    rest: Vec<TokenTree>,
}

impl Item {
    pub fn all_of(attributes: &[Attribute], report: &mut Report) -> Vec<Self> {
        let mut items = Vec::new();
        for attribute in attributes.iter().filter(|it| it.path().is_ident("pool")) {
            match &attribute.meta {
                Meta::List(list) => items.extend(Self::split(list.tokens.clone(), report)),
                other => report.add(other, "expected `#[pool(option = value, ...)]`"),
            }
        }
        items
    }

    pub fn split(tokens: TokenStream, report: &mut Report) -> Vec<Self> {
        let mut tokens = tokens.into_iter();
        let mut items = Vec::new();
        while let Some(first) = tokens.next() {
            match first {
                // `macro_rules!` passes a fragment in an invisible group.
                TokenTree::Group(group) if group.delimiter() == Delimiter::None => {
                    let mut item = group.stream();
                    item.extend(until_comma(&mut tokens, false));
                    items.extend(Self::split(item, report));
                }
                TokenTree::Ident(key) => {
                    let name = key.to_string();
                    let rest = until_comma(&mut tokens, name == "resource");
                    items.push(Self { key, name, rest });
                }
                other => {
                    if !is(&other, ',') {
                        until_comma(&mut tokens, false);
                    }
                    report.add(other, "expected the name of an option");
                }
            }
        }
        items
    }

    pub fn is_bare(&self) -> bool {
        self.rest.is_empty()
    }

    pub fn flag(&self) -> syn::Result<()> {
        match self.rest.as_slice() {
            [] => Ok(()),
            [TokenTree::Ident(next), ..] => missing_comma(next),
            _ => refuse(self, format!("`{}` takes no value", self.name)),
        }
    }

    /// The tokens after `=`.
    pub fn tokens(&self) -> syn::Result<TokenStream> {
        let name = &self.name;
        match self.rest.as_slice() {
            [] | [_] if self.rest.iter().all(|it| is(it, '=')) => {
                refuse(self, format!("`{name}` needs a value: `{name} = ...`"))
            }
            [equals, value @ ..] if is(equals, '=') => Ok(value.iter().cloned().collect()),
            _ => refuse(self, format!("expected `{name} = ...`")),
        }
    }

    /// The value after `=`, which is `expected` to be a `T`.
    pub fn value<T: Parse>(&self, expected: &str) -> syn::Result<T> {
        let tokens = self.tokens()?;
        syn::parse2(keep_precedence(tokens.clone())).or_else(|_| {
            let next_key = self.rest.windows(2).skip(1).find(|pair| is(&pair[1], '='));
            match next_key {
                Some([TokenTree::Ident(key), _]) => missing_comma(key),
                _ => refuse(tokens, format!("`{}` takes {expected}", self.name)),
            }
        })
    }

    /// The tokens of `key(list)`.
    pub fn list(&self) -> Option<TokenStream> {
        match self.rest.as_slice() {
            [TokenTree::Group(list)] if list.delimiter() == Delimiter::Parenthesis => {
                Some(list.stream())
            }
            _ => None,
        }
    }
}

impl ToTokens for Item {
    fn to_tokens(&self, tokens: &mut TokenStream) {
        self.key.to_tokens(tokens);
        tokens.extend(self.rest.iter().cloned());
    }
}

/// The items of one struct, field or budget, each at most once.
#[derive(Default)]
pub struct Items(Vec<Item>);

impl Items {
    pub fn insert(&mut self, item: Item, report: &mut Report) {
        match self.get(&item.name) {
            Some(_) => report.add(&item.key, format!("`{}` is set twice; keep one", item.name)),
            None => self.0.push(item),
        }
    }

    pub fn get(&self, name: &str) -> Option<&Item> {
        self.iter().find(|item| item.name == name)
    }

    pub fn iter(&self) -> impl Iterator<Item = &Item> {
        self.0.iter()
    }
}

fn missing_comma<T>(key: &Ident) -> syn::Result<T> {
    refuse(key, format!("expected a comma before `{key}`"))
}

fn is(token: &TokenTree, punctuation: char) -> bool {
    matches!(token, TokenTree::Punct(it) if it.as_char() == punctuation)
}

/// Takes the tokens before the next comma that is not between a path's angle brackets.
fn until_comma(tokens: &mut impl Iterator<Item = TokenTree>, is_type: bool) -> Vec<TokenTree> {
    let (mut taken, mut depth) = (Vec::new(), 0_usize);
    for token in tokens {
        let after = |punctuation| taken.last().is_some_and(|last| is(last, punctuation));
        if is(&token, ',') && depth == 0 {
            break;
        } else if is(&token, '<') && (is_type || depth > 0 || after(':') || after('=')) {
            depth += 1;
        } else if is(&token, '>') && !after('-') {
            depth = depth.saturating_sub(1);
        }
        taken.push(token);
    }
    taken
}
