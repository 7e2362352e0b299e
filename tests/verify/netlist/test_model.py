import json

from hwnn._util.tools import run_yosys
from hwnn.verify.netlist.model import decode_modules, encode_modules

VERILOG = """(* colour = "red" *)
module top #(parameter N = 3) (input clk, input signed [2:5] a, output [3:0] y);
    (* ram_style = "block" *) reg [3:0] words [1:4];
    (* keep *) reg [4:1] held = 5;
    always @(posedge clk) begin words[a] <= held; held <= a + N; end
    assign y = words[held];
endmodule"""


def leaves(value, path=()):
    """Each value by its path, apart from a flag that follows from the name."""
    if not isinstance(value, dict):
        return {path: value}
    children = (leaves(child, (*path, key)) for key, child in value.items() if key != "hide_name")
    return {path: leaf for child in children for path, leaf in child.items()}


def test_decoding_and_encoding_lose_nothing(tmp_path):
    (tmp_path / "top.v").write_text(VERILOG)
    run_yosys("read_verilog top.v; proc; write_json top.json", tmp_path)
    text = (tmp_path / "top.json").read_bytes()
    modules = decode_modules(text)
    encoded = encode_modules(modules)
    assert leaves(json.loads(encoded)["modules"]) == leaves(json.loads(text)["modules"])
    assert decode_modules(encoded) == modules
    assert modules["top"].netnames["held"].attributes.line == "top.v:4"
