"""A model whose names try to be anything but text."""

from onnx import TensorProto, helper

HOSTILE = [
    '"]; evil [label="',
    "</script><script>window.hacked=1</script>",
    "<img src=x onerror='window.hacked=1'>",
    "../../../escape",
    "\x1b[2J\x1b]0;title\x07red\r\n",
    "[bold]\\N{x}&amp;%s",
    "节点/узел/\u202eabc",
]


def hostile_model():
    """Relu and Neg by turns."""
    values = [f"{name}/in" for name in HOSTILE] + ["../out"]
    nodes = [
        helper.make_node(("Relu", "Neg")[at % 2], [values[at]], [values[at + 1]], name)
        for at, name in enumerate(HOSTILE)
    ]
    ports = (
        [helper.make_tensor_value_info(name, TensorProto.FLOAT, [4])] for name in (values[0], values[-1])
    )
    graph = helper.make_graph(nodes, "../<g>", *ports)
    return helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 21)])
