/* The simulation error of the thesis's network (5.18), and its gradient. See thesis_network.py.
 *
 * GROUP windows advance together. All the work is in `product`, which keeps a block of its result
 * in vector registers. */
#include <stdlib.h>
#include <string.h>

enum { STATES = 6, SEEN = 8, LANES = 16, UNITS = 64, STAGES = 4 };
#define LEAK 0.01f
#define EACH(i, n) for (int i = 0; i < (n); i++)

typedef float Vector __attribute__((vector_size(4 * LANES), aligned(4), may_alias));
typedef float Narrow[GROUP][LANES], Wide[GROUP][UNITS];

/* out = z core + leaky(leaky(z first) second + bias) last', where z = (x, u, 1). */
typedef struct {
    float core[SEEN][LANES], first[SEEN][UNITS], second[UNITS][UNITS], bias[UNITS], last[SEEN][UNITS];
} Network;
typedef struct {
    Network own;
    float core[SEEN][LANES], first[UNITS][LANES], second[UNITS][UNITS], last[UNITS][LANES];
} WithTransposes;
typedef struct { Narrow z, out; Wide one, two; } Pass;

#ifdef __AVX512F__
enum { NATIVE = 16 };
#else
enum { NATIVE = 8 };
#endif
typedef float Register __attribute__((vector_size(4 * NATIVE), aligned(4), may_alias));
#define UNROLLED _Pragma("GCC unroll 8")

/* c (rows, width) = a b, plus c if `add`. a(i, k) is a[i * down + k * across]. Of a narrow result
 * only the first SEEN columns count. */
static inline __attribute__((always_inline)) void product(
    int rows, int inner, int width, const float *a, int down, int across, const float *b, float *c, int add)
{
    const int used = width == LANES ? SEEN : width, wide = used <= NATIVE ? 1 : rows % 4 ? 4 : 2;
    const int block = rows % 8 == 0 && wide == 1 ? 8 : rows % 4 == 0 ? 4 : rows % 2 == 0 ? 2 : 1;
    for (int top = 0; top < rows; top += block)
        for (int left = 0; left < used; left += wide * NATIVE) {
            Register sum[8][4];
#define RESULT(i, j) ((Register *)(c + (top + i) * width + left))[j]
            UNROLLED EACH(i, block) UNROLLED EACH(j, wide) sum[i][j] = add ? RESULT(i, j) : (Register){0};
            _Pragma("GCC unroll 4") EACH(k, inner) UNROLLED EACH(i, block) UNROLLED EACH(j, wide)
                sum[i][j] += a[(top + i) * down + k * across] * ((const Register *)(b + k * width + left))[j];
            UNROLLED EACH(i, block) UNROLLED EACH(j, wide) RESULT(i, j) = sum[i][j];
        }
}

static void forward(const WithTransposes *restrict n, Pass *restrict p)
{
    product(GROUP, SEEN, UNITS, *p->z, LANES, 1, *n->own.first, *p->one, 0);
    EACH(w, GROUP) EACH(j, UNITS) p->one[w][j] *= p->one[w][j] > 0 ? 1 : LEAK;
    EACH(w, GROUP) EACH(j, UNITS) p->two[w][j] = n->own.bias[j];
    product(GROUP, UNITS, UNITS, *p->one, UNITS, 1, *n->own.second, *p->two, 1);
    EACH(w, GROUP) EACH(j, UNITS) p->two[w][j] *= p->two[w][j] > 0 ? 1 : LEAK;
    product(GROUP, UNITS, LANES, *p->two, UNITS, 1, *n->last, *p->out, 0);
    product(GROUP, SEEN, LANES, *p->z, LANES, 1, *n->own.core, *p->out, 1);
}

/* From the loss's slope by the output: adds to the gradient `g`, and gives the slope by z. */
static void backward(const WithTransposes *restrict n, const Pass *restrict p, Narrow out, Network *restrict g, Narrow z)
{
    _Alignas(64) Wide one, two;
    product(GROUP, STATES, UNITS, *out, LANES, 1, *n->own.last, *two, 0);
    EACH(w, GROUP) EACH(j, UNITS) g->bias[j] += two[w][j] *= p->two[w][j] > 0 ? 1 : LEAK;
    product(GROUP, UNITS, UNITS, *two, UNITS, 1, *n->second, *one, 0);
    EACH(w, GROUP) EACH(j, UNITS) one[w][j] *= p->one[w][j] > 0 ? 1 : LEAK;
    product(GROUP, UNITS, LANES, *one, UNITS, 1, *n->first, *z, 0);
    product(GROUP, STATES, LANES, *out, LANES, 1, *n->core, *z, 1);
    product(STATES, GROUP, UNITS, *out, 1, LANES, *p->two, *g->last, 1);
    product(UNITS, GROUP, UNITS, *p->one, 1, UNITS, *two, *g->second, 1);
    product(SEEN, GROUP, UNITS, *p->z, 1, LANES, *one, *g->first, 1);
    product(SEEN, GROUP, LANES, *p->z, 1, LANES, *out, *g->core, 1);
}

static void transpose(const Network *own, WithTransposes *n)
{
    memset(n, 0, sizeof *n);
    n->own = *own;
    EACH(s, STATES) EACH(t, STATES) n->core[t][s] = own->core[s][t];
    EACH(s, STATES) EACH(j, UNITS) n->first[j][s] = own->first[s][j], n->last[j][s] = own->last[s][j];
    EACH(i, UNITS) EACH(j, UNITS) n->second[j][i] = own->second[i][j];
}

static const float REACH[STAGES + 1] = {0, 0.5f, 0.5f, 1, 0}, SHARE[STAGES] = {1 / 6.f, 1 / 3.f, 1 / 3.f, 1 / 6.f};

/* Runs RK4 from `starts` (windows, LANES) under `inputs` (windows, rows), with T_s / tau = `factors`,
 * and writes `outputs`. `networks` are the slope's and the output's. Unless `measured` is null, the
 * three gradients of the mean squared error are added to the arguments that follow it. */
void simulate(int windows, int rows, const Network networks[2], const float factors[LANES], const float *starts,
              const float *inputs, float *outputs, const float *measured, Network by_networks[2],
              float by_factors[LANES], float *by_starts)
{
    static _Alignas(64) WithTransposes slope, readout;
    static _Alignas(64) Network sums[2];
    Pass(*tape)[STAGES + 1] = aligned_alloc(64, (measured ? rows : 1) * sizeof *tape);
    memset(tape, 0, (measured ? rows : 1) * sizeof *tape);
    const Vector h = *(const Vector *)factors;
    transpose(networks, &slope), transpose(networks + 1, &readout), memset(sums, 0, sizeof sums);
    for (int first = 0; first < windows; first += GROUP) {
        Vector x[GROUP], by_x[GROUP] = {0};
        memcpy(x, starts + first * LANES, sizeof x);
        EACH(row, rows) {
            Pass *passes = tape[measured ? row : 0];
            EACH(w, GROUP) x[w][STATES] = inputs[(first + w) * rows + row], x[w][STATES + 1] = 1;
            memcpy(passes[STAGES].z, x, sizeof x), memcpy(passes[0].z, x, sizeof x);
            forward(&readout, passes + STAGES);
            EACH(w, GROUP) outputs[(first + w) * rows + row] = passes[STAGES].out[w][0];
            EACH(stage, STAGES) {
                forward(&slope, passes + stage);
                const Vector *k = (Vector *)passes[stage].out, *before = (Vector *)passes[0].z;
                EACH(w, GROUP) x[w] += SHARE[stage] * h * k[w];
                if (stage + 1 < STAGES)
                    EACH(w, GROUP) ((Vector *)passes[stage + 1].z)[w] = before[w] + REACH[stage + 1] * h * k[w];
            }
        }
        if (!measured)
            continue;
        for (int row = rows - 1; row >= 0; row--) {
            Vector after[GROUP], by_z[GROUP] = {0}, by_out[GROUP];
            memcpy(after, by_x, sizeof after);
            for (int stage = STAGES - 1; stage >= 0; stage--) {
                EACH(w, GROUP) {
                    const Vector by_move = SHARE[stage] * after[w] + REACH[stage + 1] * by_z[w];
                    *(Vector *)by_factors += by_move * ((Vector *)tape[row][stage].out)[w];
                    by_out[w] = h * by_move;
                }
                backward(&slope, tape[row] + stage, (void *)by_out, sums, (void *)by_z);
                EACH(w, GROUP) by_x[w] += by_z[w];
            }
            EACH(w, GROUP) {
                const int cell = (first + w) * rows + row;
                by_out[w] = (Vector){2 * (outputs[cell] - measured[cell]) / (windows * rows)};
            }
            backward(&readout, tape[row] + STAGES, (void *)by_out, sums + 1, (void *)by_z);
            EACH(w, GROUP) by_x[w] += by_z[w];
        }
        memcpy(by_starts + first * LANES, by_x, sizeof by_x);
    }
    if (measured)
        memcpy(by_networks, sums, sizeof sums);
    free(tape);
}
