"""Runs the code that a test sends, one JSON string a line, and answers each with a line."""

import ast
import json
import sys
import traceback


def run(code, names):
    """Returns the value of the last statement, if that is an expression."""
    tree = ast.parse(code)
    last = tree.body.pop() if isinstance(tree.body[-1], ast.Expr) else None
    exec(compile(tree, "<test>", "exec"), names)
    return eval(compile(ast.Expression(last.value), "<test>", "eval"), names) if last else None


def serve(names):
    for line in sys.stdin:
        try:
            answer = {"value": run(json.loads(line), names)}
        except (Exception, KeyboardInterrupt) as error:
            answer = {"error": f"{type(error).__name__}: {error}", "trace": traceback.format_exc()}
        print(json.dumps(answer, default=str), flush=True)


if __name__ == "__main__":
    serve({})
