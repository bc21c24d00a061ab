//! What `#[frame]` expands to. None of it is meant to be used by hand.

use std::any::type_name;
use std::cell::Cell;
use std::pin::Pin;
use std::task::{Context, Poll};

use pin_project_lite::pin_project;

pub use crate::waits::AwaitSite;
use crate::waits::{Active, Kind, Node};

/// Wraps a function's body. `entry` is the function's own line.
#[inline(always)]
pub fn framed<F: Future>(entry: &'static AwaitSite, body: F) -> Framed<F> {
    Framed {
        body,
        entry,
        macro_site: None,
        node: Node::default(),
    }
}

pin_project! {
    /// The future that [`framed`] returns.
    pub struct Framed<F> {
        // Its branches go before its node does.
        #[pin]
        body: F,
        entry: &'static AwaitSite,
        macro_site: Option<&'static AwaitSite>,
        node: Node,
    }

    impl<F> PinnedDrop for Framed<F> {
        fn drop(this: Pin<&mut Self>) {
            this.project().node.cancel();
        }
    }
}

impl<F: Future> Future for Framed<F> {
    type Output = F::Output;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<F::Output> {
        let this = self.project();
        let kind = Kind::Frame(this.entry, type_name::<F>());
        let macro_site = Cell::from_mut(this.macro_site);
        this.node
            .poll(kind, macro_site, cx, |cx| this.body.poll(cx))
    }
}

/// Goes before each `.await`.
pub trait Awaited: IntoFuture + Sized {
    /// The same future, which notes `site` when it suspends.
    #[inline(always)]
    fn awaitscope_at(self, site: &'static AwaitSite) -> At<Self::IntoFuture> {
        let future = self.into_future();
        At { future, site }
    }
}

impl<F: IntoFuture> Awaited for F {}

pin_project! {
    /// The future that [`Awaited::awaitscope_at`] returns.
    pub struct At<F> {
        #[pin]
        future: F,
        site: &'static AwaitSite,
    }
}

impl<F: Future> Future for At<F> {
    type Output = F::Output;

    #[inline(always)]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<F::Output> {
        let this = self.project();
        let result = this.future.poll(cx);
        if result.is_pending() {
            Active::note_await(this.site, type_name::<F>());
        }
        result
    }
}

/// Lives as long as a macro runs whose `.await` is hidden in its expansion.
pub struct InMacro(&'static AwaitSite);

impl InMacro {
    /// Goes before the macro at `site`.
    #[inline]
    pub fn at(site: &'static AwaitSite) -> Self {
        Active::note_macro(site, true);
        Self(site)
    }
}

impl Drop for InMacro {
    #[inline]
    fn drop(&mut self) {
        Active::note_macro(self.0, false);
    }
}
