// Greedy decoding on llama.cpp's library, with no server in between.
//
//     llama-writer MODEL.gguf THREADS ROWS CONTEXT [BANNED_ID ...]
//
// A job on the standard input is a number of rows, and for each the tokens to write, the prompt's length and its ids.
// The answer is a line of ids for each row. The rows go side by side, and the prefix that all share is computed once.

#include <algorithm>
#include <cmath>
#include <iostream>
#include <string>
#include <vector>

#include "llama.h"

struct Row {
    size_t most;
    std::vector<llama_token> prompt;
    std::vector<llama_token> written;
};

// A token to feed. If it `chooses`, its logits give its row's next one.
struct Feed {
    int row;
    llama_pos position;
    llama_token token;
    bool chooses;
};

struct Writer {
    llama_context *context;
    int vocabulary;
    std::vector<llama_token> banned;

    void feed(const std::vector<Feed> &feeds, std::vector<Row> &rows) const {
        const size_t at_once = llama_n_batch(context);
        llama_batch batch = llama_batch_init(at_once, 0, 1);
        for (size_t first = 0; first < feeds.size(); first += at_once) {
            batch.n_tokens = std::min(at_once, feeds.size() - first);
            for (int i = 0; i < batch.n_tokens; i++) {
                const Feed &one = feeds[first + i];
                batch.token[i] = one.token;
                batch.pos[i] = one.position;
                batch.n_seq_id[i] = 1;
                batch.seq_id[i][0] = one.row;
                batch.logits[i] = one.chooses;
            }
            if (llama_decode(context, batch) != 0) std::exit(1);
            for (int i = 0; i < batch.n_tokens; i++) {
                if (batch.logits[i]) rows[feeds[first + i].row].written.push_back(likeliest(i));
            }
        }
        llama_batch_free(batch);
    }

    llama_token likeliest(int index) const {
        float *logits = llama_get_logits_ith(context, index);
        for (llama_token token : banned) logits[token] = -INFINITY;
        return std::max_element(logits, logits + vocabulary) - logits;
    }

    void write(std::vector<Row> &rows) const {
        llama_memory_t cache = llama_get_memory(context);
        llama_memory_clear(cache, false);
        const int count = rows.size();

        std::vector<Feed> feeds;
        const std::vector<llama_token> &first = rows[0].prompt;
        llama_pos shared = 0;
        auto goes_on_alike = [&](const Row &row) {
            return shared + 1 < llama_pos(row.prompt.size()) && row.prompt[shared] == first[shared];
        };
        for (; count > 1 && std::all_of(rows.begin(), rows.end(), goes_on_alike); shared++) {
            feeds.push_back({0, shared, first[shared], false});
        }
        feed(feeds, rows);

        feeds.clear();
        for (int row = 0; row < count; row++) {
            if (row > 0) llama_memory_seq_cp(cache, 0, row, -1, -1);
            const llama_pos length = rows[row].prompt.size();
            for (llama_pos position = shared; position < length; position++) {
                feeds.push_back({row, position, rows[row].prompt[position], position == length - 1});
            }
        }
        while (!feeds.empty()) {
            feed(feeds, rows);
            feeds.clear();
            for (int row = 0; row < count; row++) {
                const auto &[most, prompt, written] = rows[row];
                const llama_pos position = prompt.size() + written.size() - 1;
                if (written.size() < most) feeds.push_back({row, position, written.back(), true});
            }
        }
    }
};

int main(int count, char **words) {
    llama_backend_init();
    llama_model *model = llama_model_load_from_file(words[1], llama_model_default_params());
    if (!model) return 1;
    llama_context_params options = llama_context_default_params();
    options.n_threads = options.n_threads_batch = std::stoi(words[2]);
    options.n_seq_max = std::stoi(words[3]);
    options.n_ctx = std::stoi(words[4]);
    options.kv_unified = true;  // so that rows can share a prefix
    options.type_k = options.type_v = GGML_TYPE_F32;
    options.flash_attn_type = LLAMA_FLASH_ATTN_TYPE_DISABLED;  // it would round the keys and values to 16 bits
    Writer writer{llama_init_from_model(model, options), llama_vocab_n_tokens(llama_model_get_vocab(model)), {}};
    if (!writer.context) return 1;
    for (int i = 5; i < count; i++) writer.banned.push_back(std::stoi(words[i]));

    for (size_t size; std::cin >> size;) {
        std::vector<Row> rows(size);
        for (Row &row : rows) {
            size_t length;
            std::cin >> row.most >> length;
            row.prompt.resize(length);
            for (llama_token &token : row.prompt) std::cin >> token;
        }
        writer.write(rows);
        for (const Row &row : rows) {
            for (llama_token token : row.written) std::cout << token << ' ';
            std::cout << std::endl;
        }
    }
}
