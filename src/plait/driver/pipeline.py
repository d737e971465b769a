"""The passes, in order."""

from __future__ import annotations

from collections.abc import Iterator

from plait.fusion.complex_parts import split_complex_numbers
from plait.fusion.dead_code import remove_dead_code
from plait.fusion.inlining import inline_definitions
from plait.fusion.lifetimes import free_after_last_use
from plait.fusion.masks import lower_compactions, mask_instead_of_compacting
from plait.fusion.overwriting import overwrite_carried_arrays
from plait.fusion.references import copy_small_references, swap_instead_of_copying_back
from plait.fusion.segments import loop_over_segments
from plait.fusion.sharing import share_common_definitions
from plait.fusion.skipping import skip_unused_rows
from plait.fusion.updates import combine_updates
from plait.fusion.versions import version_writes
from plait.ir.statement import Program
from plait.runtime import Target
from plait.schedule.accumulators import accumulate_in_registers, take_rows_in_fours
from plait.schedule.blas import offer_to_blas
from plait.schedule.blocks import block_contractions
from plait.schedule.broadcasts import repeat_broadcast_rows
from plait.schedule.columns import cut_into_strips, sum_columns_in_registers
from plait.schedule.dependence import find_independent_loops
from plait.schedule.domains import split_axes
from plait.schedule.large_results import stream_large_results
from plait.schedule.lookahead import prefetch_listed_places
from plait.schedule.loops import merge_contiguous_loops, prefetch_columns, tile_transposes
from plait.schedule.nesting import build_loop_nests
from plait.schedule.recurrences import carry_in_registers
from plait.schedule.rows.buffers import shrink_to_rows
from plait.schedule.rows.counting import count_masked_entries
from plait.schedule.rows.endings import split_off_row_endings
from plait.schedule.rows.equal_values import skip_equal_values
from plait.schedule.rows.padding import pad_rows
from plait.schedule.rows.runs import put_shifted_rows_in_lanes
from plait.schedule.rows.zeros import skip_zero_rows
from plait.schedule.scalarize import scalarize
from plait.schedule.searches import search_in_blocks
from plait.schedule.short_rows import put_short_products_in_lanes, put_short_rows_in_lanes
from plait.schedule.staging import stage_scattered_values
from plait.schedule.steps import put_steps_inside
from plait.schedule.streams import prefetch_gathered_rows, prefetch_next_rows, sum_in_blocks
from plait.schedule.threads import divide_among_threads
from plait.schedule.time_tiles import tile_steps
from plait.schedule.usual_indices import assume_usual_indices
from plait.schedule.vectors import choose_vectors
from plait.schedule.windows import stage_windows


def fuse(program: Program) -> Program:
    """The passes on the graph, which suit every device."""
    program = version_writes(program)
    program = remove_dead_code(program)
    program = copy_small_references(program)
    program = share_common_definitions(program)
    program = inline_definitions(program)
    program = remove_dead_code(program)
    program = combine_updates(program)
    program = swap_instead_of_copying_back(program)
    # Only after inlining can a store be seen to use a compaction just for its positions.
    program = mask_instead_of_compacting(program)
    program = loop_over_segments(program)
    program = skip_unused_rows(program)
    program = remove_dead_code(program)
    program = split_axes(program)
    program = inline_definitions(program)
    program = remove_dead_code(program)
    return overwrite_carried_arrays(program)


def _make_loops(program: Program) -> Program:
    program = find_independent_loops(program)
    program = carry_in_registers(program)
    program = split_axes(program)
    program = stage_windows(program)
    program = build_loop_nests(program)
    program = tile_steps(program)  # it needs each array's rows, which merging hides
    program = merge_contiguous_loops(program)
    program = repeat_broadcast_rows(program)
    return tile_transposes(program)


def _make_chunks(program: Program, target: Target) -> Program:
    """Threads come after scalarization, so that small sums are registers."""
    program = put_short_products_in_lanes(program, target.vector_bytes)
    program = block_contractions(program, target)
    program = scalarize(program)
    program = put_steps_inside(program)
    program = accumulate_in_registers(program)
    program = cut_into_strips(program)
    return divide_among_threads(program)


def _arrange_rows(program: Program, target: Target) -> Program:
    """These work inside a chunk. Those that add a twin of a loop over rows copy it while it is still plain."""
    program = put_short_rows_in_lanes(program, target.vector_bytes)
    program = sum_columns_in_registers(program)
    program = take_rows_in_fours(program)
    program = skip_zero_rows(program)
    program = count_masked_entries(program)
    program = put_shifted_rows_in_lanes(program)
    program = shrink_to_rows(program)
    program = pad_rows(program, target.vector_bytes)
    program = split_off_row_endings(program)
    return skip_equal_values(program)  # last, as it hides where a row's values start


def _make_vectors(program: Program, target: Target) -> Program:
    """What follows the choice of vectors depends on their widths."""
    program = stage_scattered_values(program)
    program = search_in_blocks(program)
    program = choose_vectors(program, target.vector_bytes)
    program = assume_usual_indices(program)
    program = prefetch_columns(program)
    program = prefetch_next_rows(program)
    program = prefetch_gathered_rows(program)
    program = sum_in_blocks(program)
    program = prefetch_listed_places(program)
    return stream_large_results(program, target)


def stages(program: Program, target: Target) -> Iterator[tuple[str, Program]]:
    """The program after each stage, by the name that `explain` shows it under."""
    program = split_complex_numbers(program)
    yield "graph", program

    program = lower_compactions(offer_to_blas(fuse(program)))
    yield "fused", program

    program = _make_loops(program)
    yield "loops", program

    program = _make_chunks(program, target)
    program = _arrange_rows(program, target)
    program = _make_vectors(program, target)
    yield "scheduled", free_after_last_use(program)
