// A tiny spreadsheet: named cells whose formulas are compiled to a stack machine.
#pragma once
#include "containers.h"

enum class Kind { number, name, symbol, end };

struct Token {
    Kind kind;
    Text text;
    long value;
    bool is(char symbol) const { return kind == Kind::symbol && text.front() == symbol; }
};

class Lexer {
public:
    explicit Lexer(Text source) : rest_(source) { advance(); }
    const Token &peek() const { return current_; }
    Token take() {
        Token taken = current_;
        advance();
        return taken;
    }
    bool skip(char symbol) { return current_.is(symbol) && (advance(), true); }

private:
    void advance();
    Text rest_;
    Token current_{};
};

enum class Op { constant, load, add, subtract, multiply, divide, negate, least, greatest };

struct Step {
    Op op;
    long value;
    Text name;
};

struct Cell {
    size_t first_step, step_count;
    enum { waiting, running, done } state;
    long value;
    const char *error;
};

class Sheet {
public:
    void define(Text line);
    Cell evaluate(Text name);
    void print();

private:
    Table<Cell> cells_;
    List<Step> steps_;
};

// Appends the formula's steps. Returns what is wrong with it, or null.
const char *compile(Lexer &lexer, List<Step> &steps);
