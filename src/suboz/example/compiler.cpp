#include "sheet.h"

namespace {

class Compiler {
public:
    Compiler(Lexer &lexer, List<Step> &steps) : lexer_(lexer), steps_(steps) {}

    const char *formula() {
        sum();
        if (lexer_.peek().kind != Kind::end)
            fail("text after the formula");
        return error_;
    }

private:
    void fail(const char *reason) { error_ = error_ ? error_ : reason; }
    void emit(Op op, long value = 0, Text name = {}) { steps_.push({op, value, name}); }

    void expect(char symbol) {
        if (!lexer_.skip(symbol))
            fail("a missing bracket");
    }

    template <class Operand> void chain(char one, Op first, char other, Op second, Operand operand) {
        operand();
        while (lexer_.peek().is(one) || lexer_.peek().is(other)) {
            Op op = lexer_.take().is(one) ? first : second;
            operand();
            emit(op);
        }
    }

    void sum() { chain('+', Op::add, '-', Op::subtract, [this] { product(); }); }
    void product() { chain('*', Op::multiply, '/', Op::divide, [this] { factor(); }); }

    void call(Text function) {
        if (!(function == "min" || function == "max"))
            fail("an unknown function");
        sum();
        while (lexer_.skip(',')) {
            sum();
            emit(function == "min" ? Op::least : Op::greatest);
        }
        expect(')');
    }

    void factor() {
        Token token = lexer_.take();
        if (token.kind == Kind::number) {
            emit(Op::constant, token.value);
        } else if (token.kind == Kind::name) {
            lexer_.skip('(') ? call(token.text) : emit(Op::load, 0, token.text);
        } else if (token.is('-')) {
            factor();
            emit(Op::negate);
        } else if (token.is('(')) {
            sum();
            expect(')');
        } else {
            fail("a missing value");
        }
    }

    Lexer &lexer_;
    List<Step> &steps_;
    const char *error_ = nullptr;
};

} // namespace

const char *compile(Lexer &lexer, List<Step> &steps) { return Compiler(lexer, steps).formula(); }
