// Small containers in the style of embedded C++: no exceptions, and only the C library.
#pragma once
#include <stdlib.h>
#include <string.h>

class Text {
public:
    Text() = default;
    Text(const char *start, size_t length) : start_(start), length_(length) {}
    Text(const char *zero_ended) : Text(zero_ended, strlen(zero_ended)) {}

    const char *begin() const { return start_; }
    const char *end() const { return start_ + length_; }
    size_t size() const { return length_; }
    bool empty() const { return length_ == 0; }
    char front() const { return empty() ? '\0' : *start_; }
    Text first(size_t count) const { return {start_, count < length_ ? count : length_}; }
    Text after(size_t count) const { return count < length_ ? Text(start_ + count, length_ - count) : Text(end(), 0); }
    bool operator==(Text other) const { return length_ == other.length_ && !memcmp(start_, other.start_, length_); }

    template <class Test> size_t span(Test accepts) const {
        size_t count = 0;
        while (count < length_ && accepts(start_[count]))
            ++count;
        return count;
    }

    unsigned hash() const {
        unsigned value = 7;
        for (char letter : *this)
            value = value * 31 + static_cast<unsigned char>(letter);
        return value;
    }

private:
    const char *start_ = "";
    size_t length_ = 0;
};

// For types that can be moved with memcpy.
template <class Item> class List {
public:
    List() = default;
    List(const List &) = delete;
    ~List() { free(items_); }

    Item *begin() const { return items_; }
    Item *end() const { return items_ + count_; }
    size_t size() const { return count_; }
    Item &operator[](size_t index) const { return index < count_ ? items_[index] : (abort(), *items_); }
    Item pop() { return count_ ? items_[--count_] : (abort(), *items_); }

    size_t push(const Item &item) {
        if (count_ == room_)
            grow();
        items_[count_] = item;
        return count_++;
    }

    template <class Less> void sort(Less less) {
        for (size_t sorted = 1; sorted < count_; ++sorted)
            for (size_t at = sorted; at && less(items_[at], items_[at - 1]); --at)
                swap(items_[at], items_[at - 1]);
    }

private:
    static void swap(Item &one, Item &other) {
        Item kept = one;
        one = other;
        other = kept;
    }

    void grow() {
        room_ = room_ ? 2 * room_ : 4;
        items_ = static_cast<Item *>(realloc(static_cast<void *>(items_), room_ * sizeof(Item)));
        if (!items_)
            abort();
    }

    Item *items_ = nullptr;
    size_t count_ = 0, room_ = 0;
};

template <class Value> class Table {
public:
    Value *find(Text name) const {
        for (Row &row : buckets_[name.hash() % bucket_count])
            if (row.name == name)
                return &row.value;
        return nullptr;
    }

    void put(Text name, const Value &value) {
        if (Value *old = find(name))
            *old = value;
        else
            buckets_[name.hash() % bucket_count].push({name, value});
    }

    template <class Visit> void each(Visit visit) const {
        for (const List<Row> &bucket : buckets_)
            for (const Row &row : bucket)
                visit(row.name, row.value);
    }

private:
    struct Row {
        Text name;
        Value value;
    };
    static constexpr size_t bucket_count = 8;
    List<Row> buckets_[bucket_count];
};
