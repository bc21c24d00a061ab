//! From the names that the C# compiler makes up to those that the programmer wrote.

/// What the runtime's events give as the type of a method that has none.
const NO_TYPES: [&str; 3] = ["", "dynamicClass", "ILStubClass"];
/// The compiler's names nest three deep at most: an async lambda in top-level statements.
const DEEPEST_NAME: usize = 8;

/// The name to show for a method, given its own and its type's as events or metadata have them.
///
/// ```
/// use awaitscope_dotnet::symbols::written_name;
///
/// let name = written_name("Shop.Cart`1+<Total>d__3[System.__Canon]", "MoveNext");
/// assert_eq!(name, "Shop.Cart.Total");
/// assert_eq!(written_name("Program+<>c", "<<Main>$>b__0_1"), "Program.Main.lambda#2");
/// ```
pub fn written_name(type_name: &str, method: &str) -> String {
    let name = if NO_TYPES.contains(&type_name) {
        method.to_owned()
    } else {
        parts(type_name, method).join(".")
    };
    // These would end a frame or a line in a text format.
    name.replace(|letter: char| letter == ';' || letter.is_control(), "_")
}

/// Whether the method holds the written code of an async method or an iterator.
pub(super) fn is_state_machine_body(type_name: &str, method: &str) -> bool {
    method == "MoveNext"
        && nesting(type_name)
            .last()
            .is_some_and(|name| machine_of(name).is_some())
}

fn parts(type_name: &str, method: &str) -> Vec<String> {
    let mut types = nesting(type_name);
    let machine = types.last().and_then(|name| machine_of(name));
    if machine.is_some() {
        types.pop();
    }
    let in_closure = types.last().is_some_and(|name| is_closure(name));
    let mut parts: Vec<_> = types
        .iter()
        .filter(|name| !is_closure(name))
        .map(|name| written_type(name))
        .collect();
    let owner = parts
        .last()
        .and_then(|name| name.rsplit('.').next())
        .unwrap_or_default()
        .to_owned();
    let constructs = matches!(method, ".ctor" | ".cctor");
    match machine {
        Some(machine) => {
            parts.extend(written_method(&machine, &owner));
            match method {
                "MoveNext" => {}
                _ if constructs => parts.push("new".into()),
                _ => parts.extend(written_method(method, &owner)),
            }
        }
        None if in_closure && constructs => parts.push("closure".into()),
        None => parts.extend(written_method(method, &owner)),
    }
    parts
}

/// The outermost type with its namespace, then the nested ones; unescaped, with no generic marks.
fn nesting(type_name: &str) -> Vec<String> {
    let (mut types, mut name) = (Vec::new(), String::new());
    let mut letters = type_name.chars().peekable();
    while let Some(letter) = letters.next() {
        match letter {
            '\\' => name.extend(letters.next()),
            '+' => types.push(std::mem::take(&mut name)),
            '[' => break,
            '`' => while letters.next_if(char::is_ascii_digit).is_some() {},
            _ => name.push(letter),
        }
    }
    types.push(name);
    types
}

/// Splits `<inside>rest`, which is how the compiler keeps its names apart from any written one.
fn generated(name: &str) -> Option<(&str, &str)> {
    let name = name.strip_prefix('<')?;
    let mut depth = 1;
    let end = name.bytes().position(|byte| {
        depth += i32::from(byte == b'<') - i32::from(byte == b'>');
        depth == 0
    })?;
    Some((&name[..end], &name[end + 1..]))
}

/// The method that a state machine was made of. A type's name has dashes for that method's dots.
fn machine_of(type_name: &str) -> Option<String> {
    let (method, rest) = generated(type_name)?;
    (!method.is_empty() && (rest == "d" || rest.starts_with("d__")))
        .then(|| method.replace('-', "."))
}

fn is_closure(type_name: &str) -> bool {
    type_name == "<>c" || type_name.starts_with("<>c__")
}

fn written_type(name: &str) -> String {
    let (namespace, own) = name.split_at(name.find('<').unwrap_or(0));
    let own = match generated(own) {
        None => own,
        // Anonymous types are numbered, and file-local ones follow a hash.
        Some((_, rest)) if rest.starts_with("f__AnonymousType") => "AnonymousType",
        Some((inside, rest)) => rest.split_once("__").map_or(inside, |(_, own)| own),
    };
    format!("{namespace}{own}")
}

/// The member, then the lambda or local function in it.
fn written_method(mut name: &str, owner: &str) -> Vec<String> {
    let mut parts = Vec::new();
    for _ in 0..DEEPEST_NAME {
        let Some((inside, rest)) = generated(name) else {
            break;
        };
        parts.extend(match rest.split_once("__") {
            Some(("b", numbers)) => Some(lambda(numbers)),
            Some(("g", local)) => local.split('|').next().map(str::to_owned),
            Some(("m", _)) => Some("finally".into()),
            Some(("n", _)) => Some("base".into()),
            _ => None,
        });
        name = inside;
    }
    parts.extend(match name {
        "" => None,
        ".ctor" => Some(owner.into()),
        ".cctor" => Some(format!("static {owner}")),
        // A member that the compiler added, such as `get_<>h__TransparentIdentifier0`.
        _ if name.contains("<>h__") => Some(name.replace("<>h__", "")),
        // An explicit implementation starts with its interface.
        _ => name.rsplit('.').next().map(str::to_owned),
    });
    parts.reverse();
    parts
}

/// The last number counts the member's lambdas and local functions. It keeps the endpoints of a
/// minimal API apart, which are all lambdas of `Main`.
fn lambda(numbers: &str) -> String {
    let last = numbers
        .rsplit('_')
        .next()
        .and_then(|last| last.split('#').next());
    match last.and_then(|last| last.parse::<u32>().ok()) {
        Some(number) => format!("lambda#{}", u64::from(number) + 1),
        None => "lambda".into(),
    }
}
