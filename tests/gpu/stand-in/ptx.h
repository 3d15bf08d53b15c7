/* An interpreter for the instructions of PTX that Convoy's kernels use. It refuses any other. */
#pragma once
#include "gpu.h"

enum { MAX_INSTRUCTIONS = 64, MAX_REGISTERS = 64 };
enum opcode { LOAD_PARAM, LOAD, STORE, MOVE, ADD, MULTIPLY, MULTIPLY_WIDE, MAD, MAD_WIDE, AND, OR, XOR, LESS, GREATER, NOT_LESS,
              NOT_EQUAL, SELECT, BRANCH, RETURN };
static const struct { const char *prefix; enum opcode opcode; } OPCODES[] = {
    {"ld.param.", LOAD_PARAM}, {"ld.", LOAD}, {"st.", STORE}, {"mov.", MOVE}, {"cvt.u64.", MOVE}, {"add.rn.", ADD}, {"add.", ADD},
    {"mul.rn.", MULTIPLY}, {"mul.lo.", MULTIPLY}, {"mul.wide.", MULTIPLY_WIDE}, {"mad.lo.", MAD}, {"mad.wide.", MAD_WIDE},
    {"and.", AND}, {"or.", OR}, {"xor.", XOR}, {"setp.lt.", LESS}, {"setp.gt.", GREATER}, {"setp.ge.", NOT_LESS},
    {"setp.ne.", NOT_EQUAL}, {"selp.", SELECT}, {"bra", BRANCH}, {"ret", RETURN},
};
/* These come first among a kernel's registers, and its parameters follow. */
static const char *const SPECIAL_REGISTERS[] = {"always", "%ctaid.x", "%nctaid.x", "%tid.x", "%ntid.x"};
enum { FIRST_PARAMETER = 5 };

/* Every name, label and constant has a register. */
struct kernel {
    char entry[32], names[MAX_REGISTERS][32];
    uint64_t initial[MAX_REGISTERS];
    int register_count, instruction_count;
    struct instruction { enum opcode opcode; char class; int bits, guard, operands[4]; } instructions[MAX_INSTRUCTIONS];
};

static int register_named(struct kernel *kernel, const char *name) {
    for (int i = 0; i < kernel->register_count; i++) if (!strcmp(kernel->names[i], name)) return i;
    REQUIRE(kernel->register_count < MAX_REGISTERS);
    snprintf(kernel->names[kernel->register_count], sizeof *kernel->names, "%s", name);
    kernel->initial[kernel->register_count] = strtoull(name, NULL, 10);
    return kernel->register_count++;
}

static bool parse_statement(struct kernel *kernel, char *text) {
    static const char BETWEEN[] = " \n,[]";
    char *rest, *word = strtok_r(text, BETWEEN, &rest);
    struct instruction instruction = {0};
    if (!word || *word == '.' || *word == '}') return true;
    if (word[strlen(word) - 1] == ':') {
        word[strlen(word) - 1] = 0;
        kernel->initial[register_named(kernel, word)] = kernel->instruction_count;
        word = strtok_r(NULL, BETWEEN, &rest);
    }
    if (*word == '@') instruction.guard = register_named(kernel, word + 1), word = strtok_r(NULL, BETWEEN, &rest);
    size_t row = 0, rows = sizeof OPCODES / sizeof *OPCODES;
    while (row < rows && strncmp(word, OPCODES[row].prefix, strlen(OPCODES[row].prefix))) row++;
    if (row == rows || kernel->instruction_count == MAX_INSTRUCTIONS) return false;
    const char *type = word + strlen(OPCODES[row].prefix);
    instruction.opcode = OPCODES[row].opcode, instruction.class = *type, instruction.bits = *type ? atoi(type + 1) ?: 64 : 64;
    for (int i = 0; i < 4 && (word = strtok_r(NULL, BETWEEN, &rest)); i++) instruction.operands[i] = register_named(kernel, word);
    kernel->instructions[kernel->instruction_count++] = instruction;
    return true;
}

static struct kernel *parse_module(const char *module) {
    struct kernel *kernel = calloc(1, sizeof *kernel);
    char *text = strdup(module), *entry = strstr(text, ".entry "), *body = strchr(text, '{'), name[32];
    bool is_valid = entry && body && sscanf(entry, ".entry %31[^(]", kernel->entry) == 1;
    for (int i = 0; i < FIRST_PARAMETER; i++) register_named(kernel, SPECIAL_REGISTERS[i]);
    kernel->initial[0] = true;
    while (is_valid && (entry = strstr(entry + 1, ".param .u64 ")) && entry < body && sscanf(entry, ".param .u64 %31[a-z]", name) == 1)
        register_named(kernel, name);
    for (body += is_valid; is_valid && body;) is_valid = parse_statement(kernel, strsep(&body, ";"));
    free(text);
    return is_valid ? kernel : (free(kernel), NULL);
}

/* Cuts a value to the instruction's type, and widens it again as that type would be. */
static uint64_t typed(const struct instruction *it, uint64_t value) {
    int unused = 64 - it->bits;
    return it->class == 's' ? (uint64_t)((int64_t)(value << unused) >> unused) : value << unused >> unused;
}

typedef union { uint64_t bits; float f32; double f64; } number;
#define REAL(it, value) ((it)->bits == 32 ? (number){value}.f32 : (number){value}.f64)
#define COMPARE(it, a, relation, b) \
    ((it)->class == 'f' ? REAL(it, a) relation REAL(it, b) : (it)->class == 's' ? (int64_t)(a) relation (int64_t)(b) : (a) relation (b))
#define COMPUTE(it, a, operator, b)                                                         \
    ((it)->class != 'f' ? typed(it, (a) operator (b))                                       \
     : (it)->bits == 32 ? (number){.f32 = (number){a}.f32 operator (number){b}.f32}.bits    \
                        : (number){.f64 = (number){a}.f64 operator (number){b}.f64}.bits)

/* A kernel may touch only the allocations of its arguments, at aligned addresses. */
static char *touched(const struct work *launch, uint64_t address, size_t len) {
    for (int i = 0; i < 3; i++) {
        const struct allocation *it = launch->uses[i];
        if ((uint64_t)it->start <= address && address + len <= (uint64_t)it->start + it->len && address % len == 0)
            return it->shadow + (address - (uint64_t)it->pages);
    }
    REQUIRE(!"the kernel's access is aligned and within its arguments");
    return NULL;
}

static void run_thread(const struct work *launch, uint64_t *r) {
    const struct kernel *kernel = launch->kernel;
    for (const struct instruction *it = kernel->instructions;; it++) {
        uint64_t *to = &r[it->operands[0]], first = r[it->operands[1]], third = r[it->operands[3]], loaded = 0;
        uint64_t a = typed(it, first), b = typed(it, r[it->operands[2]]);
        if (!r[it->guard]) continue;
        switch (it->opcode) {
        case LOAD_PARAM: case MOVE: *to = a; break;
        case LOAD: memcpy(&loaded, touched(launch, first, it->bits / 8), it->bits / 8), *to = typed(it, loaded); break;
        case STORE: memcpy(touched(launch, *to, it->bits / 8), &a, it->bits / 8); break;
        case ADD: *to = COMPUTE(it, a, +, b); break;
        case MULTIPLY: *to = COMPUTE(it, a, *, b); break;
        case MULTIPLY_WIDE: *to = a * b; break;
        case MAD: *to = typed(it, a * b + third); break;
        case MAD_WIDE: *to = a * b + third; break;
        case AND: *to = a & b; break;
        case OR: *to = a | b; break;
        case XOR: *to = a ^ b; break;
        case LESS: *to = COMPARE(it, a, <, b); break;
        case GREATER: *to = COMPARE(it, a, >, b); break;
        case NOT_LESS: *to = COMPARE(it, a, >=, b); break;
        case NOT_EQUAL: *to = COMPARE(it, a, !=, b); break;
        case SELECT: *to = third ? a : b; break;
        case BRANCH: it = kernel->instructions + *to - 1; break;
        case RETURN: return;
        }
    }
}

static void run_kernel(const struct work *launch) {
    const struct kernel *kernel = launch->kernel;
    uint64_t r[MAX_REGISTERS];
    memcpy(r, kernel->initial, sizeof r);
    memcpy(r + FIRST_PARAMETER, launch->arguments, sizeof launch->arguments);
    r[2] = launch->blocks, r[4] = launch->threads;
    for (r[1] = 0; r[1] < launch->blocks; r[1]++)
        for (r[3] = 0; r[3] < launch->threads; r[3]++) run_thread(launch, r);
}
