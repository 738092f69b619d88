//! Finds the line of a stack trace that names the error.

/// The line that names the error, if `error` is a stack trace of Python, Node, Java, Go or Rust.
/// Any other text is its own headline.
pub fn headline(error: &str) -> &str {
    let lines: Vec<&str> = error.lines().collect();
    let is_frame = |line: &&str| line.starts_with([' ', '\t']);
    let starts = |line: &&str, start| is_frame(line) && line.trim_start().starts_with(start);
    let go = || lines.iter().find(|line| line.starts_with("panic: ")).copied();
    let rust = || {
        let at = lines
            .iter()
            .position(|it| it.starts_with("thread '") && it.contains(" panicked at "))?;
        lines.get(at + 1).copied()
    };
    // Python names the error below its last frame. In a group, each line is behind a bar.
    let python = || {
        let unbarred: Vec<_> =
            lines.iter().map(|it| it.trim_start().strip_prefix("| ").unwrap_or(it)).collect();
        let last = unbarred.iter().rposition(|line| starts(line, "File \""))?;
        unbarred[last..].iter().find(|line| !is_frame(line) && !line.is_empty()).copied()
    };
    // Node and Java name it above their first frame, and its message may have several lines.
    let node_or_java = || {
        let above = &lines[..lines.iter().position(|line| starts(line, "at "))?];
        let names_error = |line: &&&str| {
            let name = line.split(':').next().unwrap_or_default();
            !is_frame(line) && (name.contains("Error") || name.contains("Exception"))
        };
        above.iter().rfind(names_error).or(above.last().filter(|line| !is_frame(line))).copied()
    };
    python().or_else(node_or_java).or_else(go).or_else(rust).unwrap_or(error)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_languages_trace_is_headed_by_its_error() {
        for trace in [
            "Traceback (most recent call last):\n  File \"a.py\", line 1, in f\n    g()\nKeyError: 1\n\n\
             During handling of the above exception, another exception occurred:\n\n\
             Traceback (most recent call last):\n  File \"a.py\", line 3, in f\n    raise x\n<app.Refused: no>\nmore",
            "  + Exception Group Traceback (most recent call last):\n  |   File \"a.py\", line 9\n  \
             | ExceptionGroup: 1\n  +-+-- 1 --\n    |   File \"a.py\", line 2\n    |     f()\n    | <OSError: no>\n    +----",
            "/app/a.js:1\nthrow new TypeError('no')\n^\n\n<TypeError: no>\nat all\n    at f (/app/a.js:1:7)\n\nNode.js v20",
            "<Exception in thread \"main\" java.io.IOException: no>\n\tat A.main(A.java:3)",
            "<panic: no>\n\ngoroutine 1 [running]:\nmain.main()\n\t/app/a.go:4 +0x25",
            "thread 'main' panicked at a.rs:1:1:\n<no>\nnote: run with a backtrace",
            "<cannot open a.pdf:\n  denied>",
        ] {
            let expected = trace.split(['<', '>']).nth(1).unwrap();
            assert_eq!(headline(&trace.replace(['<', '>'], "")), expected);
        }
    }
}
