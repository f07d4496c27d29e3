//! The supported body types. Each keeps its type where it can, so the inner service needs no change.

use bytes::{Buf, Bytes};
use http::Request;
use http_body::Body;
use http_body_util::combinators::{BoxBody, UnsyncBoxBody};
use http_body_util::{Empty, Full, StreamBody};
use hyper::body::Incoming;
use tower::BoxError;

use super::BuiltFrom;
use super::body::{ReplayBody, ReplayBuffer};

#[diagnostic::on_unimplemented(
    message = "a request body of type `{Self}` cannot be replayed",
    note = "the bodies of axum, tonic and reqwest need tower-breaker's feature of the same name",
    note = "convert any other body with `http_body_util::BodyExt::boxed_unsync`"
)]
pub trait IntoBodyTemplate: Sized {
    type Template: BodyTemplate;

    /// Returns `request` with the body of the first attempt, and the template of those that follow.
    fn split_body(
        request: Request<Self>,
        max_size: usize,
    ) -> (
        Request<<Self::Template as BodyTemplate>::Body>,
        Self::Template,
    );
}

pub trait BodyTemplate: Send + Sync + 'static {
    type Body;

    /// A lower bound of the size, or `None` if a part of the body was not recorded.
    fn get_size(&self) -> Option<u64>;

    /// If a part of the body was not recorded, the new body fails.
    fn build_body(&self) -> Self::Body;
}

/// An in-memory body is its own template, and is cloned for each attempt.
macro_rules! impl_cloned_body {
    ([$($generics:tt)*] $body:ty, $get_size:expr) => {
        impl<$($generics)*> IntoBodyTemplate for $body {
            type Template = Self;

            #[inline(always)]
            fn split_body(request: Request<Self>, _: usize) -> (Request<Self>, Self) {
                let template = request.body().build_body();
                (request, template)
            }
        }

        impl<$($generics)*> BuiltFrom<Self> for $body {}

        impl<$($generics)*> BodyTemplate for $body {
            type Body = Self;

            fn get_size(&self) -> Option<u64> {
                let get_size: fn(&Self) -> u64 = $get_size;
                Some(get_size(self))
            }

            #[inline(always)]
            fn build_body(&self) -> Self {
                Clone::clone(self)
            }
        }
    };
}

impl_cloned_body!([](), |()| 0);
impl_cloned_body!([] String, |text| text.len() as u64);
impl_cloned_body!([] Vec<u8>, |bytes| bytes.len() as u64);
impl_cloned_body!([] Bytes, |bytes| bytes.len() as u64);
impl_cloned_body!([D: 'static] Empty<D>, |_| 0);
impl_cloned_body!([D: Buf + Clone + Send + Sync + 'static] Full<D>, |body| body.size_hint().lower());

/// A streamed body, which is recorded while an attempt reads it.
pub struct Recorded<B> {
    buffer: ReplayBuffer,
    wrap_body: fn(ReplayBody) -> B,
}

impl<B> Recorded<B> {
    #[inline]
    pub(super) fn new(
        body: impl Body<Error: Into<BoxError>> + Send + 'static,
        max_size: usize,
        wrap_body: fn(ReplayBody) -> B,
    ) -> Self {
        Self {
            buffer: ReplayBuffer::new(body, max_size),
            wrap_body,
        }
    }
}

impl<B: 'static> BodyTemplate for Recorded<B> {
    type Body = B;

    fn get_size(&self) -> Option<u64> {
        self.buffer.get_size()
    }

    #[inline]
    fn build_body(&self) -> B {
        (self.wrap_body)(self.buffer.create_reader())
    }
}

macro_rules! impl_recorded_body {
    ([$($generics:tt)*] $body:ty => $attempt_body:ty, $wrap_body:expr) => {
        impl<$($generics)*> BuiltFrom<$body> for $attempt_body {}

        impl<$($generics)*> IntoBodyTemplate for $body
        where
            Self: Body<Error: Into<BoxError>> + Send + 'static,
        {
            type Template = Recorded<$attempt_body>;

            #[inline]
            fn split_body(
                request: Request<Self>,
                max_size: usize,
            ) -> (Request<$attempt_body>, Self::Template) {
                let (parts, body) = request.into_parts();
                let template = Recorded::new(body, max_size, $wrap_body);
                (Request::from_parts(parts, template.build_body()), template)
            }
        }
    };
}

// These types cannot wrap a `ReplayBody`, or cannot carry its errors.
impl_recorded_body!([] Incoming => ReplayBody, |body| body);
impl_recorded_body!([] ReplayBody => ReplayBody, |body| body);
impl_recorded_body!([S] StreamBody<S> => ReplayBody, |body| body);
impl_recorded_body!([D, E] BoxBody<D, E> => ReplayBody, |body| body);
impl_recorded_body!([D, E] UnsyncBoxBody<D, E> => ReplayBody, |body| body);
#[cfg(feature = "axum")]
impl_recorded_body!([] axum::body::Body => axum::body::Body, Self::new);
#[cfg(feature = "reqwest")]
impl_recorded_body!([] reqwest::Body => reqwest::Body, Self::wrap);
#[cfg(feature = "tonic")]
impl_recorded_body!([] tonic::body::Body => tonic::body::Body, Self::new);
