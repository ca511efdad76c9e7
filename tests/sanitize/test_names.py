import pytest

from tensorscope.sanitize.names import function_name


@pytest.mark.parametrize(
    ("symbol", "name"),
    [
        ("copy_weights.isra.0", "copy_weights"),
        ("void at::(anonymous namespace)::fill<float>(at::Tensor&) const", "at::fill"),
        ("__pyx_pw_6loader_1export", "export"),
        ("__pyx_pw_6loader_3get_item", "get_item"),
        ("__pyx_pw_6loader_5Batch_3finish", "Batch.finish"),
        ("__pyx_pf_6loader_5Batch___init__", "Batch.__init__"),
        ("__pyx_pf_5scipy_7spatial_8_ckdtree_7cKDTree_4query_ball", "cKDTree.query_ball"),
        ("__pyx_f_7sklearn_4tree_5_tree_4Tree__add_node", "Tree._add_node"),
        ("__pyx_f_6pandas_5_libs_5algos_kth_smallest_c", "kth_smallest_c"),
        ("__pyx_tp_dealloc_6loader_Batch", "__pyx_tp_dealloc_6loader_Batch"),
    ],
)
def test_a_function_has_the_name_that_its_author_gave_it(symbol, name):
    assert function_name(symbol) == name
