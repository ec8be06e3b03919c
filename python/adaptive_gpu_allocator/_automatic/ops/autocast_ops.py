"""How CUDA's autocast casts each op. The running version of PyTorch says which ops it casts."""

from ..core.schemas import names

# PyTorch casts these further down, in ops that only a GPU has.
RECURRENT = [
    f"aten::{name}.{overload}"
    for name in ("gru", "lstm", "rnn_relu", "rnn_tanh")
    for overload in ("data", "input")
]

LOW_PRECISION = names("""
    _convolution addbmm addmm addmv addr baddbmm bmm chain_matmul conv1d conv2d conv3d conv_tbc
    conv_transpose1d conv_transpose2d conv_transpose3d convolution einsum gru gru_cell
    linalg_multi_dot linalg_vecdot linear lstm lstm_cell matmul mm mv prelu rnn_relu rnn_relu_cell
    rnn_tanh rnn_tanh_cell scaled_dot_product_attention
""")

FLOAT32 = names("""
    _upsample_bicubic2d_aa _upsample_bilinear2d_aa _upsample_nearest_exact1d
    _upsample_nearest_exact2d _upsample_nearest_exact3d acos asin binary_cross_entropy_with_logits
    cdist cosh cosine_embedding_loss cosine_similarity dist erfinv exp expm1 frobenius_norm
    group_norm hinge_embedding_loss huber_loss kl_div l1_loss layer_norm linalg_matrix_sqrth log
    log10 log1p log2 logsumexp margin_ranking_loss mse_loss multi_margin_loss
    multilabel_margin_loss native_layer_norm nll_loss nll_loss2d norm nuclear_norm pdist
    poisson_nll_loss pow reciprocal renorm rms_norm rsqrt sinh smooth_l1_loss soft_margin_loss
    softplus tan triplet_margin_loss upsample_bicubic2d upsample_bilinear2d upsample_linear1d
    upsample_nearest1d upsample_nearest2d upsample_nearest3d upsample_trilinear3d
""")

# Unless the call names a type for the result.
FLOAT32_BY_DEFAULT = names("""
    cumprod cumsum linalg_matrix_norm linalg_vector_norm log_softmax prod softmax sum
""")

WIDEST = names("""
    addcdiv addcmul atan2 bilinear cross dot grid_sampler index_put scatter_add tensordot vdot
""")

REFUSED = names("binary_cross_entropy")
