// Each op of func, StableHLO and CHLO that has a syntax or an attribute of its own.
!m = tensor<2x4xf32>
!s = tensor<f32>
!i = tensor<i32>
!v = tensor<2xi32>
!d = tensor<?x?xf32>
!image = tensor<1x4x4x2xf32>
#pairs = dense<[[0, 1]]> : tensor<1x2xi64>
module @every_op attributes {mhlo.num_partitions = 2 : i32} {
  func.func private @declared(!m {a.b}, !stablehlo.token) -> (!m {a.c = 1.5})
  func.func private @twice(%x: !m) -> !m {
    %0 = stablehlo.add %x, %x : !m
    return %0 : !m
  }
  func.func private @comparator(%x: !s) -> !s {
    stablehlo.return %x : !s
  }
  func.func @elementwise(%x: !m, %s: !s) {
    %p = stablehlo.compare LT, %x, %x, FLOAT : (!m, !m) -> tensor<2x4xi1>
    %q = stablehlo.compare NE, %s, %s : (!s, !s) -> tensor<i1>
    %0 = stablehlo.select %p, %x, %x : tensor<2x4xi1>, !m
    %1 = stablehlo.select %q, %x, %x : (tensor<i1>, !m, !m) -> tensor<?x4xf32>
    %2 = stablehlo.clamp %s, %x, %s : (!s, !m, !s) -> !m
    %z = stablehlo.complex %x, %x : tensor<2x4xcomplex<f32>>
    %3 = stablehlo.abs %z : (tensor<2x4xcomplex<f32>>) -> !m
    %4 = stablehlo.convert %x : (!m) -> tensor<2x4xf8E4M3FN>
    %5 = stablehlo.is_finite %x : (!m) -> tensor<2x4xi1>
    %6 = stablehlo.bitcast_convert %x : (!m) -> tensor<2x4x4xui8>
    %7 = stablehlo.reduce_precision %x, format = e5m10 : !m
    %8 = stablehlo.exponential %x {result_accuracy = #stablehlo.result_accuracy<ulps = 2, mode = #stablehlo.result_accuracy_mode<TOLERANCE>>} : !m
    %9 = "stablehlo.map"(%x) <{dimensions = array<i64: 0, 1>}> ({
    ^bb0(%a: !s):
      %t = stablehlo.sine %a : !s
      stablehlo.return %t : !s
    }) : (!m) -> !m
    return
  }
  func.func @views(%x: !m, %s: !s, %i: !i) {
    %0 = stablehlo.constant {note = "kept"} dense<[[1, -2], [3, 4]]> : tensor<2x2xi8>
    %1 = stablehlo.iota dim = 1 : !m
    %2 = stablehlo.reshape %x : (!m) -> tensor<8xf32>
    %3 = stablehlo.broadcast %s, sizes = [2, 4] : (!s) -> !m
    %4 = stablehlo.broadcast_in_dim %s, dims = [] : (!s) -> !m
    %5 = stablehlo.transpose %x, dims = [1, 0] : (!m) -> tensor<4x2xf32>
    %6 = stablehlo.reverse %x, dims = [1] : !m
    %7 = stablehlo.slice %x [1:2, 0:4:3] : (!m) -> tensor<1x2xf32>
    %8 = stablehlo.pad %x, %s, low = [1, -1], high = [0, 0], interior = [1, 0] : (!m, !s) -> tensor<4x3xf32>
    %9 = stablehlo.concatenate %x, %3, dim = 0 : (!m, !m) -> tensor<4x4xf32>
    %10 = stablehlo.dynamic_slice %x, %i, %i, sizes = [1, 2] : (!m, !i, !i) -> tensor<1x2xf32>
    %11 = stablehlo.dynamic_update_slice %x, %7, %i, %i : (!m, tensor<1x2xf32>, !i, !i) -> !m
    return
  }
  func.func @indexing(%x: !m, %v: !v) {
    %0 = "stablehlo.gather"(%x, %v) <{dimension_numbers = #stablehlo.gather<collapsed_slice_dims = [1], operand_batching_dims = [0], start_indices_batching_dims = [0], start_index_map = [1], index_vector_dim = 1>, indices_are_sorted = true, slice_sizes = array<i64: 1, 1>}> : (!m, !v) -> tensor<2xf32>
    %1 = "stablehlo.scatter"(%x, %v, %x) <{scatter_dimension_numbers = #stablehlo.scatter<update_window_dims = [1], inserted_window_dims = [0], scatter_dims_to_operand_dims = [0], index_vector_dim = 1,>, unique_indices = false}> ({
    ^bb0(%a: !s, %b: !s):
      stablehlo.return %b : !s
    }) : (!m, !v, !m) -> !m
    %2 = "stablehlo.torch_index_select"(%x, %v) <{batch_dims = 0 : i64, dim = 0 : i64}> : (!m, !v) -> !m
    return
  }
  func.func @reductions(%x: !m, %s: !s, %n: tensor<2x4xi32>, %i: !i, %f: tensor<4xf32>) {
    %0 = stablehlo.reduce(%x init: %s) applies stablehlo.maximum across dimensions = [0, 1] : (!m, !s) -> !s
    %1:2 = stablehlo.reduce(%x init: %s), (%n init: %i) across dimensions = [1] {note} : (!m, tensor<2x4xi32>, !s, !i) -> (tensor<2xf32>, !v)
     reducer(%a: !s, %b: !s) (%c: !i, %d: !i) {
      %t = stablehlo.subtract %b, %a : !s
      stablehlo.return %t, %d : !s, !i
    }
    %2 = "stablehlo.reduce_window"(%x, %s) <{padding = dense<[[0, 0], [1, 0]]> : tensor<2x2xi64>, window_dimensions = array<i64: 1, 2>, window_strides = array<i64: 1, 1>}> ({
    ^bb0(%a: !s, %b: !s):
      %t = stablehlo.maximum %a, %b : !s
      stablehlo.return %t : !s
    }) : (!m, !s) -> !m
    %3 = "stablehlo.select_and_scatter"(%x, %x, %s) <{padding = dense<[[0, 0], [0, 1]]> : tensor<2x2xi64>, window_dimensions = array<i64: 1, 2>}> ({
    ^bb0(%a: !s, %b: !s):
      %t = stablehlo.compare GE, %a, %b : (!s, !s) -> tensor<i1>
      stablehlo.return %t : tensor<i1>
    }, {
    ^bb0(%a: !s, %b: !s):
      %t = stablehlo.add %a, %b : !s
      stablehlo.return %t : !s
    }) : (!m, !m, !s) -> !m
    %4 = "stablehlo.sort"(%x) <{is_stable = true}> ({
    ^bb0(%a: !s, %b: !s):
      %t = stablehlo.compare LT, %a, %b, TOTALORDER : (!s, !s) -> tensor<i1>
      stablehlo.return %t : tensor<i1>
    }) : (!m) -> !m
    %5 = "stablehlo.batch_norm_inference"(%x, %f, %f, %f, %f) <{epsilon = 1.0e-3 : f32, feature_index = 1 : i64}> : (!m, tensor<4xf32>, tensor<4xf32>, tensor<4xf32>, tensor<4xf32>) -> !m
    %6:3 = "stablehlo.batch_norm_training"(%x, %f, %f) <{epsilon = 1.0e-3 : f32, feature_index = 1 : i64}> : (!m, tensor<4xf32>, tensor<4xf32>) -> (!m, tensor<4xf32>, tensor<4xf32>)
    %7:3 = "stablehlo.batch_norm_grad"(%x, %f, %6#1, %6#2, %x) <{epsilon = 1.0e-3 : f32, feature_index = 1 : i64}> : (!m, tensor<4xf32>, tensor<4xf32>, tensor<4xf32>, !m) -> (!m, tensor<4xf32>, tensor<4xf32>)
    return
  }
  func.func @algebra(%x: !m, %a: tensor<2x2xf32>, %image: !image, %kernel: tensor<3x3x2x2xf32>, %pads: tensor<2x2xi32>) {
    %0 = stablehlo.dot %a, %x, precision = [HIGH, DEFAULT] : (tensor<2x2xf32>, !m) -> !m
    %1 = stablehlo.dot_general %x, %x, batching_dims = [0] x [0], contracting_dims = [1] x [1], precision = [DEFAULT, DEFAULT], algorithm = <lhs_precision_type = tf32, rhs_precision_type = tf32, accumulation_type = f32, lhs_component_count = 1, rhs_component_count = 1, num_primitive_operations = 1, allow_imprecise_accumulation = false> : (!m, !m) -> tensor<2xf32>
    %2 = stablehlo.einsum %a, %x, config = "ab,bc->ac" : (tensor<2x2xf32>, !m) -> !m
    %3 = stablehlo.unary_einsum %x, config = "ab->a" : (!m) -> tensor<2xf32>
    %4 = stablehlo.convolution(%image, %kernel) dim_numbers = [b, 1, 0, f]x[0, 1, o, i]->[b, 0, 1, f], window = {stride = [1, 1], pad = [[1, 1], [2, 0]], reverse = [true, false]} {batch_group_count = 1 : i64, feature_group_count = 1 : i64} : (!image, tensor<3x3x2x2xf32>) -> !image
    %5 = "stablehlo.dynamic_conv"(%image, %kernel, %pads) <{batch_group_count = 1 : i64, dimension_numbers = #stablehlo.conv<raw input_feature_dimension = 3, input_spatial_dimensions = [1, 2], kernel_input_feature_dimension = 2, kernel_output_feature_dimension = 3, kernel_spatial_dimensions = [0, 1], output_feature_dimension = 3, output_spatial_dimensions = [1, 2]>, feature_group_count = 1 : i64}> : (!image, tensor<3x3x2x2xf32>, tensor<2x2xi32>) -> !image
    %6 = stablehlo.cholesky %a, lower = true : tensor<2x2xf32>
    %7 = stablehlo.cholesky %a : tensor<2x2xf32>
    %8 = "stablehlo.triangular_solve"(%a, %x) <{left_side = true, lower = false, transpose_a = #stablehlo<transpose ADJOINT>, unit_diagonal = false}> : (tensor<2x2xf32>, !m) -> !m
    %9 = stablehlo.fft %x, type = RFFT, length = [4] : (!m) -> tensor<2x3xcomplex<f32>>
    return
  }
  func.func @dynamic(%x: !d, %v: !v, %s: !s, %i: !i) {
    %0 = stablehlo.get_dimension_size %x, dim = 1 : (!d) -> !i
    %1 = stablehlo.set_dimension_size %v, %i, dim = 0 : (!v, !i) -> tensor<?xi32, #stablehlo.bounds<2>>
    %2 = stablehlo.dynamic_iota %v, dim = 0 : (!v) -> !d
    %3 = stablehlo.dynamic_reshape %x, %v : (!d, !v) -> !d
    %4 = stablehlo.dynamic_broadcast_in_dim %x, %v, dims = [0, 1] {known_expanding_dimensions = array<i64: 0>} : (!d, !v) -> !d
    %5 = stablehlo.real_dynamic_slice %x, %v, %v, %v : (!d, !v, !v, !v) -> !d
    %6 = stablehlo.dynamic_pad %x, %s, %v, %v, %v : (!d, !s, !v, !v, !v) -> !d
    %7 = "stablehlo.dynamic_gather"(%x, %v, %v) <{dimension_numbers = #stablehlo.gather<offset_dims = [0, 1], start_index_map = [0, 1]>}> : (!d, !v, !v) -> !d
    return
  }
  func.func @control(%x: !m, %p: tensor<i1>, %i: !i) {
    %0:2 = stablehlo.while(%a = %x, %b = %p) : !m, tensor<i1> attributes {note = 1 : i32}
    cond {
      stablehlo.return %b : tensor<i1>
    } do {
      %t = func.call @twice(%a) : (!m) -> !m
      stablehlo.return %t, %p {note} : !m, tensor<i1>
    }
    %1 = "stablehlo.if"(%0#1) ({ stablehlo.return %x : !m }, { stablehlo.return %0#0 : !m }) : (tensor<i1>) -> !m
    "stablehlo.case"(%i) ({ stablehlo.return }) : (!i) -> ()
    %2 = call @twice(%x) {no_inline} : (!m) -> !m
    %3 = stablehlo.composite "my.twice" %x {composite_attributes = {k = [1, 2.5 : f32, "s"]}, decomposition = @twice, version = 2 : i32} : (!m) -> !m
    %4 = stablehlo.custom_call @"odd name"(%x) {api_version = 2 : i32, backend_config = "\00\FF\"\\é", called_computations = [@twice], operand_layouts = [dense<[1, 0]> : tensor<2xindex>], output_operand_aliases = [#stablehlo.output_operand_alias<output_tuple_indices = [], operand_index = 0, operand_tuple_indices = []>], result_layouts = [dense<[1, 0]> : tensor<2xindex>]} : (!m) -> !m
    %5:2 = stablehlo.optimization_barrier {note} %x, %i : !m, !i
    stablehlo.optimization_barrier()
    %6 = stablehlo.tuple %x, %i : tuple<!m, !i>
    %7 = stablehlo.get_tuple_element %6[1] : (tuple<!m, !i>) -> !i
    %8 = stablehlo.create_token : !stablehlo.token
    %9 = stablehlo.after_all %8, %8 : !stablehlo.token
    %10 = "stablehlo.send"(%x, %9) <{channel_handle = #stablehlo.channel_handle<handle = 3, type = 2>, is_host_transfer = true}> : (!m, !stablehlo.token) -> !stablehlo.token
    %11:2 = "stablehlo.recv"(%10) <{channel_handle = #stablehlo.channel_handle<handle = 4, type = 1>}> : (!stablehlo.token) -> (!m, !stablehlo.token)
    return
  }
  func.func @random(%s: !s, %state: tensor<2xui64>) {
    %shape = stablehlo.constant dense<[2, 4]> : tensor<2xi64>
    %0 = stablehlo.rng %s, %s, %shape, distribution = NORMAL : (!s, !s, tensor<2xi64>) -> !m
    %next, %bits = stablehlo.rng_bit_generator %state, algorithm = PHILOX : (tensor<2xui64>) -> (tensor<2xui64>, tensor<3xui32>)
    return
  }
  func.func @collectives(%x: !m) {
    %0 = stablehlo.partition_id : tensor<ui32>
    %1 = stablehlo.replica_id : tensor<ui32>
    %2 = "stablehlo.all_gather"(%x) <{all_gather_dim = 0 : i64, channel_handle = #stablehlo.channel_handle<handle = 1, type = 1>, replica_groups = #pairs, use_global_device_ids}> : (!m) -> tensor<4x4xf32>
    %3 = "stablehlo.all_reduce"(%x) <{replica_groups = dense<> : tensor<0x0xi64>}> ({
    ^bb0(%a: !s, %b: !s):
      stablehlo.return %a : !s
    }) : (!m) -> !m
    %4 = "stablehlo.reduce_scatter"(%x) <{replica_groups = #pairs, scatter_dimension = 0 : i64}> ({
    ^bb0(%a: !s, %b: !s):
      stablehlo.return %a : !s
    }) : (!m) -> tensor<1x4xf32>
    %5 = "stablehlo.all_to_all"(%x) <{concat_dimension = 1 : i64, replica_groups = #pairs, split_count = 2 : i64, split_dimension = 0 : i64}> : (!m) -> tensor<1x8xf32>
    %6 = "stablehlo.collective_broadcast"(%x) <{replica_groups = #pairs}> : (!m) -> !m
    %7 = "stablehlo.collective_permute"(%x) <{channel_handle = #stablehlo.channel_handle<handle = 2, type = 0>, source_target_pairs = #pairs}> : (!m) -> !m
    return
  }
  func.func @chlo(%x: !m, %s: !s, %w: tensor<2x4x3xf32>, %v: !v, %f: tensor<4xf32>) {
    %0 = chlo.erf %x : !m -> !m
    %1 = chlo.zeta %x, %x : !m, !m -> !m
    %2 = chlo.broadcast_add %x, %f {broadcast_dimensions = array<i64: 1>} : (!m, tensor<4xf32>) -> !m
    %3 = chlo.broadcast_compare %x, %s {compare_type = #chlo<comparison_type FLOAT>, comparison_direction = #chlo<comparison_direction GT>} : (!m, !s) -> tensor<2x4xi1>
    %4 = chlo.constant dense<(1.0, -2.0)> : tensor<2xcomplex<f64>>
    %5 = "chlo.constant_like"(%x) <{value = 0x7F800000 : f32}> : (!m) -> !m
    %6 = "chlo.constant_like"(%v) <{value = -3 : i32}> : (!v) -> !v
    %7 = "chlo.constant_like"(%4) <{value = #complex.number<:f64 1.0, 0.5> : complex<f64>}> : (tensor<2xcomplex<f64>>) -> tensor<2xcomplex<f64>>
    %values, %indices = chlo.top_k(%x, k = 1) : !m -> (tensor<2x1xf32>, tensor<2x1xi32>)
    %8 = "chlo.ragged_dot"(%x, %w, %v) <{precision_config = [#chlo<precision HIGH>, #chlo<precision DEFAULT>], ragged_dot_dimension_numbers = #chlo.ragged_dot<lhs_contracting_dimensions = [1], rhs_contracting_dimensions = [1], lhs_ragged_dimensions = [0], rhs_group_dimensions = [0]>}> : (!m, tensor<2x4x3xf32>, !v) -> tensor<2x3xf32>
    %9:2 = chlo.scan(%x) inits (%f) dimension = 0 attributes {is_reverse = true} {
    ^bb0(%row: tensor<4xf32>, %carry: tensor<4xf32>):
      stablehlo.return %carry, %row : tensor<4xf32>, tensor<4xf32>
    } : (!m, tensor<4xf32>) -> (!m, tensor<4xf32>)
    return
  }
}
