#include "snapshot/random_engines.h"
#include <php.h>

#include <ext/gmp/php_gmp.h>
#include <ext/hash/php_hash.h>
#include <ext/hash/php_hash_sha.h>
#include <ext/random/php_random.h>

enum { DIGEST_BYTES = 32 };

static struct kind {
    zend_class_entry **class;
    zif_handler construct, serialize, unserialize;
} kinds[] = {
    {.class = &random_ce_Random_Engine_Mt19937},
    {.class = &random_ce_Random_Engine_PcgOneseq128XslRr64},
    {.class = &random_ce_Random_Engine_Xoshiro256StarStar},
};

// The object handles of the engines that were made without a seed. Every way of making an engine adds or removes its
// handle, so a reused handle is never stale.
static HashTable unseeded;

// Digests of the states in which unseeded engines were serialized, to recognise them when they are unserialized.
static HashTable serialized;

static const struct kind *kind_of(const zend_object *object) {
    for (size_t i = 0; i < sizeof kinds / sizeof *kinds; i++) {
        if (object->ce == *kinds[i].class) return &kinds[i];
    }
    return NULL;
}

static bool is_unseeded(const zend_object *engine) {
    return zend_hash_index_exists(&unseeded, engine->handle);
}

static zend_object *clone(zend_object *original);

static void set_unseeded(const zend_object *engine, bool is) {
    // Each engine class has its own table of handlers, which can be reached only through one of its objects.
    ((zend_object_handlers *)engine->handlers)->clone_obj = clone;
    if (is) {
        zend_hash_index_add_empty_element(&unseeded, engine->handle);
    } else {
        zend_hash_index_del(&unseeded, engine->handle);
    }
}

static void digest_state(zend_object *object, const void *salt, size_t salt_length, void *digest) {
    php_random_algo_with_state engine = php_random_engine_from_obj(object)->engine;
    PHP_SHA256_CTX context;
    PHP_SHA256Init(&context);
    PHP_SHA256Update(&context, salt, salt_length);
    PHP_SHA256Update(&context, engine.state, engine.algo->state_size);
    PHP_SHA256Final(digest, &context);
}

static ZEND_NAMED_FUNCTION(construct) {
    zend_object *engine = Z_OBJ_P(ZEND_THIS);
    set_unseeded(engine, ZEND_NUM_ARGS() == 0 || Z_TYPE_P(ZEND_CALL_ARG(execute_data, 1)) <= IS_NULL);
    kind_of(engine)->construct(INTERNAL_FUNCTION_PARAM_PASSTHRU);
}

static zend_object *clone(zend_object *original) {
    zend_object *copy = php_random_engine_common_clone_object(original);
    set_unseeded(copy, is_unseeded(original));
    return copy;
}

static ZEND_NAMED_FUNCTION(serialize) {
    zend_object *engine = Z_OBJ_P(ZEND_THIS);
    kind_of(engine)->serialize(INTERNAL_FUNCTION_PARAM_PASSTHRU);
    if (!is_unseeded(engine)) return;
    char digest[DIGEST_BYTES];
    digest_state(engine, "", 0, digest);
    zend_hash_str_add_empty_element(&serialized, digest, sizeof digest);
}

static ZEND_NAMED_FUNCTION(unserialize) {
    zend_object *engine = Z_OBJ_P(ZEND_THIS);
    kind_of(engine)->unserialize(INTERNAL_FUNCTION_PARAM_PASSTHRU);
    char digest[DIGEST_BYTES];
    digest_state(engine, "", 0, digest);
    set_unseeded(engine, zend_hash_str_exists(&serialized, digest, sizeof digest));
}

static zif_handler replace(HashTable *functions, const char *name, zif_handler handler) {
    zend_internal_function *function = zend_hash_str_find_ptr(functions, name, strlen(name));
    zif_handler own = function->handler;
    function->handler = handler;
    return own;
}

void random_engines_watch(void) {
    zend_hash_init(&unseeded, 0, NULL, NULL, true);
    zend_hash_init(&serialized, 0, NULL, NULL, true);
    for (size_t i = 0; i < sizeof kinds / sizeof *kinds; i++) {
        zend_class_entry *class = *kinds[i].class;
        kinds[i].construct = replace(&class->function_table, "__construct", construct);
        kinds[i].serialize = replace(&class->function_table, "__serialize", serialize);
        kinds[i].unserialize = replace(&class->function_table, "__unserialize", unserialize);
    }
}

static int drop_if_freed(zval *, int, va_list, zend_hash_key *key) {
    const zend_object *object = EG(objects_store).object_buckets[key->h];
    return IS_OBJ_VALID(object) && kind_of(object) ? ZEND_HASH_APPLY_KEEP : ZEND_HASH_APPLY_REMOVE;
}

void random_engines_freeze(void) {
    if (zend_hash_num_elements(&unseeded) > 0) zend_hash_apply_with_arguments(&unseeded, drop_if_freed, 0);
}

// The new seed depends on the old state, so that an engine and its clone still give the same numbers as each other.
static void reseed(zend_object *engine, const char salt[DIGEST_BYTES]) {
    uint64_t seed[DIGEST_BYTES / sizeof(uint64_t)];
    digest_state(engine, salt, DIGEST_BYTES, seed);
    void *state = php_random_engine_from_obj(engine)->engine.state;
    if (engine->ce == random_ce_Random_Engine_Mt19937) {
        php_random_mt19937_seed32(state, (uint32_t)seed[0]);
    } else if (engine->ce == random_ce_Random_Engine_PcgOneseq128XslRr64) {
        php_random_pcgoneseq128xslrr64_seed128(state, php_random_uint128_constant(seed[0], seed[1]));
    } else {
        php_random_xoshiro256starstar_seed256(state, seed[0], seed[1], seed[2], seed[3]);
    }
}

void random_engines_reseed(void) {
    RANDOM_G(mt19937_seeded) = RANDOM_G(combined_lcg_seeded) = RANDOM_G(fallback_seed_state).initialized = false;
    gmp_module_entry.request_shutdown_func(MODULE_PERSISTENT, gmp_module_entry.module_number);
    if (zend_hash_num_elements(&unseeded) == 0) return;
    char salt[DIGEST_BYTES];
    arc4random_buf(salt, sizeof salt);
    ZEND_HASH_FOREACH_NUM_KEY(&unseeded, zend_ulong handle) {
        reseed(EG(objects_store).object_buckets[handle], salt);
    }
    ZEND_HASH_FOREACH_END();
}
