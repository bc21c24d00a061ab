//! The two shops, each in a container of its own.

use std::process::Command;

use awaitscope_dotnet_sdk::Sdk;
use awaitscope_tests::{Stack, Target, program};

use crate::manifest::Image;
use crate::node::{Pod, Running};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Shop {
    Tokio,
    Dotnet,
}

pub struct Service<'a> {
    pod: &'a Pod<'a>,
    pub container: Running,
    address: String,
}

impl Service<'_> {
    /// Keeps it busy, from inside its pod, for as long as the result lives.
    pub fn load(&self) -> Target {
        let mut load = Command::new(program("shop-load"));
        self.pod.enter(|| Target::start(load.arg(&self.address)))
    }
}

impl Shop {
    pub const BOTH: [Self; 2] = [Self::Tokio, Self::Dotnet];

    pub fn pod_name(self) -> String {
        format!("{self:?}-shop").to_lowercase()
    }

    pub fn process_name(self) -> &'static str {
        match self {
            Self::Tokio => "shop",
            Self::Dotnet => "dotnet",
        }
    }

    /// As the container `shop` of `pod`.
    pub fn start<'a>(self, pod: &'a Pod<'a>) -> Service<'a> {
        let mut container = pod.start("shop", &self.image());
        let printed = container.process.read_line();
        let address = format!("127.0.0.1:{}", printed.rsplit(':').next().unwrap());
        Service {
            pod,
            container,
            address,
        }
    }

    /// Its files are at paths that the agent does not have.
    fn image(self) -> Image {
        let mut image = Image::default();
        if self == Self::Tokio {
            image.add_program(&program("shop"), "/app/shop");
            image.entry_point = vec!["/app/shop".into()];
            return image;
        }
        let sdk = Sdk::newest();
        let app = sdk.project("tests/dotnet-apps/shop").build();
        let environment = sdk.runtime().root().ancestors().nth(2).unwrap();
        image.files = vec![
            ("/lib".into(), "/lib".into()),
            ("/lib64".into(), "/lib64".into()),
            (environment.into(), "/runtime".into()),
            (app.directory().into(), "/app".into()),
        ];
        let command = "/runtime/lib/dotnet/dotnet /app/Shop.dll --work 300000";
        image.entry_point = command.split(' ').map(Into::into).collect();
        image.variables = vec![("DOTNET_SYSTEM_GLOBALIZATION_INVARIANT".into(), "1".into())];
        image
    }

    /// Root first. Only a logical stack has the first.
    fn route(self) -> [&'static str; 4] {
        match self {
            Self::Tokio => [
                "shop::checkout",
                "shop::quote",
                "shop::price",
                "shop::hash_cart",
            ],
            Self::Dotnet => [
                "Shop.Checkout",
                "Cart.Total",
                "Cart.Price",
                "Leaves.Checkout",
            ],
        }
    }

    /// The samples of the checkout's leaf that have all their async callers. None may have the other route's.
    pub fn logical_samples(self, stacks: &[Stack]) -> u64 {
        let route = self.route();
        let is_crossed =
            |it: &Stack| it.has(route[3]) && (it.has("shop::search") || it.has("Shop.Search"));
        assert!(!stacks.iter().any(is_crossed), "{stacks:?}");
        let right = stacks.iter().filter(|stack| stack.has_in_order(&route));
        right.map(|stack| stack.count).sum()
    }

    /// Whether any frame is of its code, with or without a name.
    pub fn appears_in(self, stacks: &[Stack]) -> bool {
        let starts = match self {
            Self::Tokio => ["shop::hash_", "shop+"],
            Self::Dotnet => ["Leaves.", "libcoreclr"],
        };
        let mut frames = stacks.iter().flat_map(|stack| &stack.frames);
        frames.any(|frame| starts.iter().any(|start| frame.starts_with(start)))
    }
}
