#include "sheet.h"

static bool is_digit(char letter) { return letter >= '0' && letter <= '9'; }
static bool is_letter(char letter) { return (letter >= 'a' && letter <= 'z') || letter == '_'; }

static long number_in(Text digits) {
    long value = 0;
    for (char digit : digits)
        value = value * 10 + (digit - '0');
    return value;
}

void Lexer::advance() {
    rest_ = rest_.after(rest_.span([](char letter) { return letter == ' '; }));
    if (rest_.empty()) {
        current_ = {Kind::end, rest_, 0};
    } else if (is_digit(rest_.front())) {
        Text digits = rest_.first(rest_.span([](char letter) { return is_digit(letter); }));
        current_ = {Kind::number, digits, number_in(digits)};
    } else if (is_letter(rest_.front())) {
        size_t length = rest_.span([](char letter) { return is_letter(letter) || is_digit(letter); });
        current_ = {Kind::name, rest_.first(length), 0};
    } else {
        current_ = {Kind::symbol, rest_.first(1), 0};
    }
    rest_ = rest_.after(current_.text.size());
}
