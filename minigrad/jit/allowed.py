"""The library code that is known to depend on its arguments alone.

Nothing here is a ban. Python code that is not listed is followed like the user's own, and native
code that is not listed is refused if it is called. So a missing name costs speed, never an answer.
"""


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


# All that these modules and their submodules define.
MODULES = _words("""
    abc bisect cmath collections contextlib copy copyreg dataclasses enum fractions functools heapq
    itertools math numbers operator re string textwrap types typing
    numpy._core._asarray numpy._core._multiarray_umath numpy._core.einsumfunc
    numpy._core.fromnumeric numpy._core.function_base numpy._core.getlimits numpy._core.numeric
    numpy._core.numerictypes numpy._core.shape_base numpy._globals numpy._typing numpy.dtypes
    numpy.exceptions numpy.fft numpy.linalg numpy.ma numpy.matrixlib numpy.polynomial
    numpy.lib._array_utils_impl numpy.lib._arraypad_impl numpy.lib._arraysetops_impl
    numpy.lib._function_base_impl numpy.lib._histograms_impl numpy.lib._index_tricks_impl
    numpy.lib._nanfunctions_impl numpy.lib._polynomial_impl numpy.lib._scimath_impl
    numpy.lib._shape_base_impl numpy.lib._stride_tricks_impl numpy.lib._twodim_base_impl
    numpy.lib._type_check_impl numpy.lib._ufunclike_impl numpy.lib.mixins
    scipy.constants scipy.fft scipy.integrate._quadrature scipy.integrate._quadpack_py
    scipy.interpolate scipy.linalg._basic scipy.linalg._decomp scipy.linalg._decomp_cholesky
    scipy.linalg._decomp_lu scipy.linalg._decomp_qr scipy.linalg._decomp_svd scipy.linalg._matfuncs
    scipy.linalg._misc scipy.linalg._solvers scipy.linalg._special_matrices scipy.ndimage
    scipy.signal scipy.sparse._base scipy.sparse._coo scipy.sparse._csc scipy.sparse._csr
    scipy.sparse._compressed scipy.sparse._dia
    scipy.spatial.distance scipy.special scipy._lib.array_api_compat
    scipy._external.array_api_compat
""")

# Single functions and classes, by package. Exceptions, ufuncs and NumPy's numbers need no entry.
NAMES = {
    "builtins": _words("""
        __build_class__ abs all any ascii bin bool bytearray bytes callable chr classmethod complex
        delattr dict dir divmod enumerate filter float format frozenset getattr hasattr hash hex id
        int isinstance issubclass iter len list map max memoryview min next object oct ord pow
        property range repr reversed round set setattr slice sorted staticmethod str sum super tuple
        type vars zip NoneType function method module mappingproxy generator
    """),
    "numpy": _words("""
        arange array array2string asanyarray asarray ascontiguousarray asfortranarray
        assert_allclose assert_array_equal bincount broadcast can_cast concatenate copyto dot dtype
        empty empty_like errstate finfo frombuffer fromiter frompyfunc generic iinfo inner lexsort
        matrix may_share_memory min_scalar_type ndarray ndenumerate ndindex nditer packbits poly1d
        promote_types putmask ravel_multi_index result_type shares_memory ufunc unpackbits
        unravel_index vdot vectorize where zeros
    """),
    "scipy": _words("block_diag diags diags_array eye eye_array identity kron"),
    "statistics": _words("fmean geometric_mean mean median pstdev pvariance stdev variance"),
    "inspect": _words("Parameter Signature _ParameterKind _empty isclass isfunction signature"),
    "warnings": _words("catch_warnings filterwarnings simplefilter"),
    "py_warnings": _words("catch_warnings filterwarnings simplefilter"),
}

# Packages whose objects have methods of both kinds. Only the `MEMBERS` of each can be used.
MIXED = _words("datetime pandas pathlib polars scipy.stats")
MEMBERS = _words("""
    Categorical DataFrame Index Series Boolean Float32 Float64 Int32 Int64 col concat crosstab cut
    get_dummies lit qcut to_numeric when then otherwise over
    T abs add agg aggregate alias align all any append apply arg_max arg_min arg_sort argmax argmin
    argsort array assign astype at attrs autocorr axes between bfill cast cat categories ceil clip
    clone codes columns combine combine_first copy corr corrwith cos count cov cum_max cum_min
    cum_prod cum_sum cummax cummin cumprod cumsum describe diff div divide dot drop drop_duplicates
    drop_nans drop_nulls droplevel dropna dt dtype dtypes duplicated empty eq equals ewm ewm_mean
    exp expanding explode factorize ffill fill_nan fill_null fillna filter first floor floordiv
    from_dict from_records gather ge get get_column get_columns get_indexer get_level_values get_loc
    group_by groupby gt hasnans head height hstack iat idxmax idxmin iloc index insert interpolate
    is_between is_empty is_finite is_in is_nan is_not_nan is_not_null is_null is_unique isin isna
    isnull item items iter_columns iter_rows iterrows itertuples join keys kurt kurtosis last le len
    loc log log10 log1p lt map map_elements mask max max_horizontal mean mean_horizontal median melt
    merge min min_horizontal mod mode mul multiply n_unique name names ndim ne ngroup nlargest notna
    notnull nsmallest null_count nunique ordered pct_change pipe pivot pivot_table pop pow prod
    product quantile radd rank rdiv reindex rename repeat replace resample reset_index reshape
    reverse rmul rolling rolling_max rolling_mean rolling_min rolling_std rolling_sum round row rows
    rpow rsub rtruediv scatter schema searchsorted select select_dtypes sem set_axis set_index shape
    shift sign sin size skew slice sort sort_index sort_values sqrt squeeze stack std sub subtract
    sum sum_horizontal tail take tanh to_dict to_dummies to_frame to_list to_numpy to_physical
    to_series tolist top_k transform transpose truediv unique unstack update value_counts values
    var vstack where width with_columns xs
    str contains endswith lower split startswith strip upper
    date time timedelta day dayofweek dayofyear days hour minute month second seconds toordinal
    total_seconds weekday year
    Path PurePath parent parts stem suffix
    bernoulli beta binom cauchy chi2 dirichlet expon gamma laplace logistic lognorm
    multivariate_normal nbinom norm poisson t truncnorm uniform weibull_min rankdata zscore
    cdf entropy interval isf logcdf logpdf logpmf logsf moment pdf pmf ppf sf support
""")
