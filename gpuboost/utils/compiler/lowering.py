"""Lowers Numba's IR to LLVM's, with short forms for what kernels do most: variables, calls, indexing and loops.

Numba's own forms go through memory and provide for reference counts and a debugger. LLVM would reduce them to the same
code, but they are several times as long, and the time of every later stage grows with that length.
"""

import functools
import operator
from collections import Counter
from typing import Any

from llvmlite import ir as llvm
from numba import types
from numba.core import analysis, callconv, cgutils, compiler, ir, lowering

from gpuboost.utils.compiler.inference import Memoised

OWNER, PARENT, SIZE, ITEMSIZE, DATA, SHAPE, STRIDES = range(7)  # the members of Numba's struct for an array
INDEX = cgutils.intp_t
ATTRIBUTES = {"size": SIZE, "itemsize": ITEMSIZE, "shape": SHAPE, "strides": STRIDES}
DIVISIONS = {operator.floordiv: 0, operator.ifloordiv: 0, operator.mod: 1, operator.imod: 1}  # places in `divmod`
PURE = llvm.InsertValue, llvm.ExtractValue, llvm.GEPInstr, llvm.CastInstr, llvm.LoadInstr  # these only give a value


class Builder(llvm.IRBuilder):
    """Takes a member straight from where it was put into a struct, so that most structs are never needed."""

    def extract_value(self, struct: Any, index: Any, name: str = "") -> Any:
        first, *rest = index if isinstance(index, (list, tuple)) else [index]
        while isinstance(struct, llvm.InsertValue) and len(struct.indices) == 1:
            if struct.indices[0] == first:
                return self.extract_value(struct.value, rest) if rest else struct.value
            struct = struct.aggregate
        return super().extract_value(struct, index, name)


def _constant(value: Any) -> int:
    """Return the number in an integer constant, and 0 for any other value."""
    return value.constant if isinstance(value, llvm.Constant) and type(value.constant) is int else 0


def _drop_unused(function: Any) -> None:
    """Remove the instructions that only give a value, where nothing uses it. Each would be printed and parsed."""
    n_uses: Counter[int] = Counter()
    for block in function.blocks:
        for instruction in block.instructions:
            is_phi = isinstance(instruction, llvm.PhiInstr)
            n_uses.update(map(id, [value for value, _ in instruction.incomings] if is_phi else instruction.operands))
    for block in reversed(function.blocks):
        kept = []
        for instruction in reversed(block.instructions):
            if n_uses[id(instruction)] or not isinstance(instruction, PURE):
                kept.append(instruction)
            else:
                n_uses.subtract(map(id, instruction.operands))
        block.instructions = kept[::-1]


class Lower(lowering.Lower):
    """Lowers one function. Whatever has no short form here is left to Numba."""

    def setup_function(self, description: Any) -> None:
        super().setup_function(description)
        self.builder = Builder(self.entry_block)

    def lower_normal_function(self, description: Any) -> None:
        super().lower_normal_function(description)
        _drop_unused(self.function)
        statuses = [block.terminator.return_value for block in self.function.blocks if block.terminator.opname == "ret"]
        self.metadata["may_fail"] = any(status != callconv.RETCODE_OK for status in statuses)

    def _find_singly_assigned_variable(self) -> None:
        """Keep out of memory each variable that is assigned once. Numba does so only within one block."""
        assignments = [statement for block in self.blocks.values() for statement in block.find_insts(ir.Assign)]
        n_assignments = Counter(statement.target.name for statement in assignments)
        self._singly_assigned_vars = {name for name, count in n_assignments.items() if count == 1}
        self._blk_local_varmap: dict[str, Any] = {}

    def lower_function_body(self) -> Any:
        """Lower the blocks in reverse postorder, so that a value is there before its uses."""
        self.blkmap = {label: self.function.append_basic_block(f"B{label}") for label in self.blocks}
        self.pre_lower()
        entry, lowered = self.builder.basic_block, set()
        for label in analysis.compute_cfg_from_blocks(self.blocks).topo_order():
            self.builder.position_at_end(self.blkmap[label])
            for statement in self.blocks[label].body:
                self._lower_statement(statement)
            lowered.add(label)
            if lowered.intersection(self.blocks[label].terminator.get_targets()):  # it closes a loop
                self.builder.block.terminator.set_metadata("llvm.loop", self._loop_hints)
        for label in self.blocks.keys() - lowered:
            llvm.IRBuilder(self.blkmap[label]).unreachable()
        return entry

    def _lower_statement(self, statement: Any) -> None:
        self.loc = statement.loc
        if isinstance(statement, ir.Assign):
            name = statement.target.name
            self.storevar(self.lower_assign(self.typeof(name), statement), name)
        elif isinstance(statement, ir.StaticSetItem) and self._is_in_memory(statement.target, statement.index_var):
            self.lower_setitem(statement.target, statement.index_var, statement.value, self.fndesc.calltypes[statement])
        else:
            self.lower_inst(statement)

    def _is_in_memory(self, container: Any, index: Any) -> bool:
        """Return whether a constant index is an integer into an array or a pointer, and so is like any other index."""
        is_in_memory = isinstance(self.typeof(container.name), (types.Array, types.CPointer))
        return is_in_memory and index is not None and isinstance(self.typeof(index.name), types.Integer)

    @functools.cached_property
    def _loop_hints(self) -> Any:
        """Tell LLVM not to unroll a loop of unknown length. That is slow to compile, and gains the kernels nothing."""
        hint = self.module.add_metadata(["llvm.loop.unroll.runtime.disable"])
        hints = llvm.MDValue(self.module, [], name=str(len(self.module.metadata)))
        hints.operands = hints, hint  # LLVM knows a loop's metadata by its reference to itself
        return hints

    def storevar(self, value: Any, name: str, argidx: int | None = None) -> None:
        if name in self._singly_assigned_vars:
            self._blk_local_varmap[name] = value
        else:
            self.builder.store(value, self.getvar(name))

    def alloca_lltype(self, name: str, lltype: Any, datamodel: Any = None) -> Any:
        return cgutils.alloca_once(self.builder, lltype)

    def lower_expr(self, kind: Any, expression: Any) -> Any:
        operation, builder = expression.op, self.builder
        if operation in ("pair_first", "pair_second"):
            return builder.extract_value(self.loadvar(expression.value.name), int(operation == "pair_second"))
        if operation == "getattr" and expression.attr in ATTRIBUTES:
            source = self.typeof(expression.value.name)
            if type(source) is types.Array:
                member = builder.extract_value(self.loadvar(expression.value.name), ATTRIBUTES[expression.attr])
                member_type = self.context.typing_context.resolve_getattr(source, expression.attr)
                return self.context.cast(builder, member, member_type, kind)
        if operation == "static_getitem" and self._is_in_memory(expression.value, expression.index_var):
            signature = self.fndesc.calltypes[expression]
            return self.lower_getitem(kind, expression, expression.value, expression.index_var, signature)
        if operation in ("getiter", "iternext"):
            source = self.typeof(expression.value.name)
            if source == types.range_state64_type:
                return self._start_range(self.loadvar(expression.value.name), kind)
            if source == types.range_iter64_type and operation == "iternext":
                return self._advance_range(self.loadvar(expression.value.name), kind)
        return super().lower_expr(kind, expression)

    def lower_binop(self, kind: Any, expression: Any, operation: Any) -> Any:
        if operation in (operator.pow, operator.ipow):  # a constant exponent becomes multiplications
            return super().lower_binop(kind, expression, operation)
        function = self.context.typing_context.resolve_value_type(operation)
        operands = self.fndesc.calltypes[expression].args
        signature = function.get_call_type(self.context.typing_context, operands, {})
        values = [self._cast_var(*pair) for pair in zip((expression.lhs, expression.rhs), operands, strict=True)]
        if operation in DIVISIONS and operands == (types.int64, types.int64) and _constant(values[1]) > 0:
            result = self._divide(*values)[DIVISIONS[operation]]
        else:
            result = self._call(function, signature, values)
        return self.context.cast(self.builder, result, signature.return_type, kind)

    def _divide(self, dividend: Any, divisor: Any) -> tuple[Any, Any]:
        """Return `divmod` by a positive constant, with no branch."""
        builder, number = self.builder, divisor.constant
        if number.bit_count() == 1:
            return builder.ashr(dividend, INDEX(number.bit_length() - 1)), builder.and_(dividend, INDEX(number - 1))
        remainder = builder.srem(dividend, divisor)
        borrow = builder.ashr(remainder, INDEX(63))  # -1 where LLVM rounded up, toward zero
        return builder.add(builder.sdiv(dividend, divisor), borrow), builder.add(
            remainder, builder.and_(borrow, divisor)
        )

    def lower_assign(self, kind: Any, statement: Any) -> Any:
        if isinstance(kind, (Memoised, types.Module)):  # the type says all that there is to know
            return self.context.get_dummy_value()
        return super().lower_assign(kind, statement)

    def lower_call(self, kind: Any, expression: Any) -> Any:
        function, signature = self.typeof(expression.func.name), self.fndesc.calltypes[expression]
        if not isinstance(function, Memoised) or isinstance(signature.return_type, types.Phantom):
            return super().lower_call(kind, expression)
        values = self.fold_call_args(function, signature, expression.args, expression.vararg, expression.kws)
        result = self._call(function, signature, values)
        result = self.context.get_dummy_value() if result is None else result
        return self.context.cast(self.builder, result, signature.return_type, kind)

    def _call(self, function: Any, signature: Any, values: list[Any]) -> Any:
        """Call a function, which is either one of Numba's or a part."""
        if function.typing_key is range and signature.return_type == types.range_state64_type:
            bounds = [INDEX(0), *values] if len(values) == 1 else values
            return self._pack(signature.return_type, [*bounds, INDEX(1)][:3])
        if function.typing_key is len and isinstance(signature.args[0], types.Array):
            return self._length(values[0], 0)
        part = function.get_impl_key(signature)
        if isinstance(part, compiler.CompileResult):
            return self._call_part(part, values)
        return self.context.get_function(function, signature)(self.builder, values, self.loc)

    def _call_part(self, part: Any, values: list[Any]) -> Any:
        """Call a part, and pass its status on if it reports an error."""
        context, builder = self.context, self.builder
        self.library.add_linking_library(part.library)
        callee = context.declare_function(self.module, part.fndesc)
        with builder.goto_entry_block():
            result = builder.alloca(callee.args[0].type.pointee)
        arguments = context.get_arg_packer(part.fndesc.argtypes).as_arguments(builder, values)
        status = builder.call(callee, [result, self.function.args[1], *arguments])
        if part.metadata["may_fail"]:
            with cgutils.if_unlikely(builder, builder.icmp_signed("!=", status, status.type(0))):
                builder.ret(status)
        return context.get_returned_value(builder, part.signature.return_type, builder.load(result))

    def _pack(self, kind: Any, members: list[Any]) -> Any:
        value = self.context.get_constant_undef(kind)
        for index, member in enumerate(members):
            value = self.builder.insert_value(value, member, index)
        return value

    def _start_range(self, bounds: Any, kind: Any) -> Any:
        """Return an iterator over a range. It holds the address of its next value, the stop and the step."""
        start, stop, step = cgutils.unpack_tuple(self.builder, bounds, 3)
        return self._pack(kind, [cgutils.alloca_once_value(self.builder, start), stop, step])

    def _advance_range(self, iterator: Any, kind: Any) -> Any:
        """Return a range's next value, paired with whether it has one."""
        builder = self.builder
        address, stop, step = (builder.extract_value(iterator, index) for index in range(3))
        value = builder.load(address)
        has_value = builder.icmp_signed("<", value, stop)
        if _constant(step) <= 0:
            falls = builder.and_(builder.icmp_signed("<", step, INDEX(0)), builder.icmp_signed(">", value, stop))
            has_value = builder.or_(builder.and_(builder.icmp_signed(">", step, INDEX(0)), has_value), falls)
        builder.store(builder.add(value, step, flags=["nsw"]), address)
        return self._pack(kind, [value, has_value])

    def lower_getitem(self, kind: Any, expression: Any, array: Any, index: Any, signature: Any) -> Any:
        source = self.typeof(array.name)
        if not self._is_plain_index(source, index):
            return super().lower_getitem(kind, expression, array, index, signature)
        value, result = self.loadvar(array.name), signature.return_type
        address = self._address(value, source, index)
        if isinstance(result, types.Array):
            item = self._view(value, range(source.ndim - result.ndim, source.ndim), address, result)
        else:
            item = self.context.unpack_value(self.builder, source.dtype, address, None if source.aligned else 1)
        return self.context.cast(self.builder, item, result, kind)

    def _view(self, array: Any, axes: range, address: Any, kind: Any) -> Any:
        """Return the array that has the last axes of another, and starts at an address."""
        builder = self.builder
        shape = [self._length(array, axis) for axis in axes]
        strides = [builder.extract_value(array, [STRIDES, axis]) for axis in axes]
        owner, parent, itemsize = (builder.extract_value(array, member) for member in (OWNER, PARENT, ITEMSIZE))
        size = functools.reduce(builder.mul, shape)
        layout = cgutils.pack_array(builder, shape), cgutils.pack_array(builder, strides)
        return self._pack(kind, [owner, parent, size, itemsize, address, *layout])

    def lower_setitem(self, array: Any, index: Any, item: Any, signature: Any) -> Any:
        target = self.typeof(array.name)
        if not (self._is_plain_index(target, index) and len(self._index_types(index)) == target.ndim):
            return super().lower_setitem(array, index, item, signature)
        address = self._address(self.loadvar(array.name), target, index)
        given = signature.args[2]
        value = self.context.cast(self.builder, self._cast_var(item, given), given, target.dtype)
        return self.context.pack_value(self.builder, target.dtype, value, address, None if target.aligned else 1)

    def _index_types(self, index: Any) -> tuple[Any, ...]:
        kind = self.typeof(index.name)
        return tuple(kind) if isinstance(kind, types.BaseTuple) else (kind,)

    def _is_plain_index(self, kind: Any, index: Any) -> bool:
        """Return whether integers index a C-ordered array, with no check of its bounds."""
        is_plain = type(kind) is types.Array and kind.layout == "C"
        are_integers = all(isinstance(member, types.Integer) for member in self._index_types(index))
        return is_plain and are_integers and not self.context.enable_boundscheck

    def _length(self, array: Any, axis: int) -> Any:
        return self.builder.extract_value(array, [SHAPE, axis])

    def _address(self, array: Any, kind: Any, index: Any) -> Any:
        """Return the address of `array[index]`. A negative index counts from the end."""
        builder, kinds, value = self.builder, self._index_types(index), self.loadvar(index.name)
        is_tuple = isinstance(self.typeof(index.name), types.BaseTuple)
        places = cgutils.unpack_tuple(builder, value, len(kinds)) if is_tuple else [value]
        flat = None
        for axis in range(kind.ndim):
            if flat is not None:
                flat = builder.mul(flat, self._length(array, axis))
            if axis < len(kinds):
                place = self.context.cast(builder, places[axis], kinds[axis], types.intp)
                if kinds[axis].signed and getattr(kinds[axis], "literal_value", -1) < 0:
                    is_negative = builder.icmp_signed("<", place, INDEX(0))
                    place = builder.select(is_negative, builder.add(place, self._length(array, axis)), place)
                flat = place if flat is None else builder.add(flat, place)
        return builder.gep(builder.extract_value(array, DATA), [flat])
