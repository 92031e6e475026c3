"""MLIR text as jaxlib reads it and prints it again."""

from jax.interpreters.mlir import ir, make_ir_context


def reprinted(text, *, generic=False, locations=False):
    with make_ir_context():
        module = ir.Module.parse(text).operation
        return module.get_asm(print_generic_op_form=generic, enable_debug_info=locations)
