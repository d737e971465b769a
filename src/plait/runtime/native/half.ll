; The float16 conversions that LLVM calls where the CPU has no instruction. A C compiler's runtime would supply them.

define float @__extendhfsf2(half %value) nounwind {
  %narrow = bitcast half %value to i16
  %bits = zext i16 %narrow to i32
  %magnitude = and i32 %bits, u0x7FFF
  %shifted = shl i32 %magnitude, 13
  %normal = add i32 %shifted, u0x38000000         ; the exponent's bias grows by 112
  %special = or i32 %shifted, u0x7F800000
  %units = sitofp i32 %magnitude to float
  %scaled = fmul float %units, 0x3E70000000000000 ; 2 ** -24
  %subnormal = bitcast float %scaled to i32
  %is_subnormal = icmp ult i32 %magnitude, u0x0400
  %is_special = icmp uge i32 %magnitude, u0x7C00
  %finite = select i1 %is_subnormal, i32 %subnormal, i32 %normal
  %unsigned = select i1 %is_special, i32 %special, i32 %finite
  %sign = and i32 %bits, u0x8000
  %wide_sign = shl i32 %sign, 16
  %signed = or i32 %unsigned, %wide_sign
  %result = bitcast i32 %signed to float
  ret float %result
}

define half @__truncsfhf2(float %value) nounwind {
  %exact = fpext float %value to double
  %result = call half @round_to_half(double %exact)
  ret half %result
}

define half @__truncdfhf2(double %value) nounwind {
  %result = call half @round_to_half(double %value)
  ret half %result
}

; To nearest, ties to even.
define internal half @round_to_half(double %value) nounwind {
  %bits = bitcast double %value to i64
  %magnitude = and i64 %bits, u0x7FFFFFFFFFFFFFFF
  ; Normal results: shrink the exponent's bias by 1008 and round away 42 bits. A carry runs into the exponent.
  %rebiased = sub i64 %magnitude, u0x3F00000000000000
  %truncated = lshr i64 %rebiased, 42
  %odd = and i64 %truncated, 1
  %nudge = add i64 %odd, u0x1FFFFFFFFFF
  %nudged = add i64 %rebiased, %nudge
  %rounded = lshr i64 %nudged, 42
  %normal = call i64 @llvm.umin.i64(i64 %rounded, i64 u0x7C00)
  ; Subnormal results: the last place of 2 ** 28 is 2 ** -24, so adding it rounds just as needed.
  %absolute = bitcast i64 %magnitude to double
  %sum = fadd double %absolute, 0x41B0000000000000
  %sum_bits = bitcast double %sum to i64
  %subnormal = and i64 %sum_bits, u0x7FF
  %is_subnormal = icmp ult i64 %magnitude, u0x3F10000000000000
  %is_nan = icmp ugt i64 %magnitude, u0x7FF0000000000000
  %number = select i1 %is_subnormal, i64 %subnormal, i64 %normal
  %unsigned = select i1 %is_nan, i64 u0x7E00, i64 %number
  %top = lshr i64 %bits, 48
  %sign = and i64 %top, u0x8000
  %signed = or i64 %unsigned, %sign
  %narrow = trunc i64 %signed to i16
  %result = bitcast i16 %narrow to half
  ret half %result
}
