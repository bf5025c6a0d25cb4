#include "harness/tensor/formats/torch/pickle.h"

#include <fmt/format.h>

#include <bit>
#include <map>

namespace ulpgate::pickle {
namespace {

using Kind = Value::Kind;

/// One byte can make a value of over a hundred. A tensor takes some 25 opcodes.
constexpr std::size_t max_opcodes = 1U << 24U;
constexpr std::size_t longest_global = 512;

void require(bool is_sound, std::string_view otherwise) {
  if (!is_sound) {
    throw Error(fmt::format("its pickle is damaged: {}", otherwise));
  }
}

/// The comments give the opcodes' names in Python's pickletools.
class Parser {
 public:
  explicit Parser(Cursor& cursor) : cursor_(cursor) {}

  Graph parse() {
    const std::size_t before = cursor_.rest.size();
    if (cursor_.number(1) != 0x80) {
      throw Error("its pickle is damaged, or of protocol 0 or 1. Use pickle_protocol=2 or later");
    }
    const std::uint64_t protocol = cursor_.number(1);
    if (protocol < 2 || protocol > 5) {
      throw Error(fmt::format("its pickle is of protocol {}, and 2 to 5 are known", protocol));
    }
    for (std::size_t count = 0; count < max_opcodes; ++count) {
      const std::uint64_t opcode = cursor_.number(1);
      if (opcode == '.') {  // STOP
        graph_.root = pop();
        require(stack_.empty() && marks_.empty(), "it leaves values unused");
        graph_.bytes = before - cursor_.rest.size();
        return std::move(graph_);
      }
      if (!scalar(opcode) && !container(opcode) && !object(opcode) && !bookkeeping(opcode)) {
        throw Error(fmt::format("its pickle has the unsupported opcode {:#04x}", opcode));
      }
    }
    throw Error(fmt::format("its pickle has over {} opcodes", max_opcodes));
  }

 private:
  bool push(Value value) {
    stack_.push_back(&graph_.values.emplace_back(std::move(value)));
    return true;
  }

  [[nodiscard]] std::size_t floor() const { return marks_.empty() ? 0 : marks_.back(); }

  [[nodiscard]] Value* top() const {
    require(stack_.size() > floor(), "its stack underflows");
    return stack_.back();
  }

  const Value* pop() {
    const Value* value = top();
    stack_.pop_back();
    return value;
  }

  std::vector<const Value*> pop(std::size_t count) {
    std::vector<const Value*> values(count);
    while (count-- > 0) {
      values[count] = pop();
    }
    return values;
  }

  std::vector<const Value*> pop_to_mark() {
    require(!marks_.empty(), "a mark is missing");
    std::vector<const Value*> values = pop(stack_.size() - floor());
    marks_.pop_back();
    return values;
  }

  std::string_view counted(std::size_t length_bytes) {
    return cursor_.take(cursor_.number(length_bytes));
  }

  bool push_signed(std::string_view bytes) {
    if (bytes.size() > 8) {
      return push({.kind = Kind::long_integer, .text = bytes});
    }
    const std::size_t unused = bytes.empty() ? 0 : 64 - 8 * bytes.size();
    return push(
        {Kind::integer, static_cast<std::int64_t>(little_endian(bytes) << unused) >> unused});
  }

  bool push_global(std::string_view module, std::string_view name) {
    require(module.size() + name.size() <= longest_global, "a global's name is too long");
    return push({.kind = Kind::global,
                 .text = graph_.names.emplace_back(fmt::format("{}.{}", module, name))});
  }

  bool append(const std::vector<const Value*>& items, Kind kind) {
    Value& target = *top();
    require(target.kind == kind || target.kind == Kind::call, "it appends to a non-list");
    target.items.insert(target.items.end(), items.begin(), items.end());
    return true;
  }

  bool set_items(const std::vector<const Value*>& pairs) {
    Value& target = *top();
    require((target.kind == Kind::dict || target.kind == Kind::call) && pairs.size() % 2 == 0,
            "it sets items of a non-dict");
    for (std::size_t i = 0; i < pairs.size(); i += 2) {
      target.entries.emplace_back(pairs[i], pairs[i + 1]);
    }
    return true;
  }

  bool scalar(std::uint64_t opcode) {
    switch (opcode) {
      case 'N':  // NONE
        return push({});
      case 0x88:  // NEWTRUE
      case 0x89:  // NEWFALSE
        return push({Kind::boolean, opcode == 0x88 ? 1 : 0});
      case 'K':  // BININT1
      case 'M':  // BININT2
        return push(
            {Kind::integer, static_cast<std::int64_t>(cursor_.number(opcode == 'K' ? 1 : 2))});
      case 'J':  // BININT
        return push_signed(cursor_.take(4));
      case 0x8a:  // LONG1
      case 0x8b:  // LONG4
        return push_signed(counted(opcode == 0x8a ? 1 : 4));
      case 'G':  // BINFLOAT
        return push({Kind::real, 0, std::bit_cast<double>(__builtin_bswap64(cursor_.number(8)))});
      case 0x8c:  // SHORT_BINUNICODE
      case 'U':   // SHORT_BINSTRING, from Python 2
        return push({.kind = Kind::text, .text = counted(1)});
      case 'X':  // BINUNICODE
      case 'T':  // BINSTRING
        return push({.kind = Kind::text, .text = counted(4)});
      case 0x8d:  // BINUNICODE8
        return push({.kind = Kind::text, .text = counted(8)});
      case 'C':  // SHORT_BINBYTES
      case 'B':  // BINBYTES
        return push({.kind = Kind::bytes, .text = counted(opcode == 'C' ? 1 : 4)});
      case 0x8e:  // BINBYTES8
      case 0x96:  // BYTEARRAY8
        return push({.kind = Kind::bytes, .text = counted(8)});
      default:
        return false;
    }
  }

  bool container(std::uint64_t opcode) {
    switch (opcode) {
      case ')':  // EMPTY_TUPLE
      case ']':  // EMPTY_LIST
        return push({Kind::sequence});
      case 0x85:  // TUPLE1
      case 0x86:  // TUPLE2
      case 0x87:  // TUPLE3
        return push({.kind = Kind::sequence, .items = pop(opcode - 0x84)});
      case 't':  // TUPLE
        return push({.kind = Kind::sequence, .items = pop_to_mark()});
      case 'a':  // APPEND
        return append(pop(1), Kind::sequence);
      case 'e':  // APPENDS
        return append(pop_to_mark(), Kind::sequence);
      case '}':  // EMPTY_DICT
        return push({Kind::dict});
      case 's':  // SETITEM
        return set_items(pop(2));
      case 'u':  // SETITEMS
        return set_items(pop_to_mark());
      case 0x8f:  // EMPTY_SET
        return push({Kind::set});
      case 0x90:  // ADDITEMS
        return append(pop_to_mark(), Kind::set);
      case 0x91:  // FROZENSET
        return push({.kind = Kind::set, .items = pop_to_mark()});
      default:
        return false;
    }
  }

  bool object(std::uint64_t opcode) {
    switch (opcode) {
      case 'c': {  // GLOBAL
        const std::string_view module = cursor_.line();
        return push_global(module, cursor_.line());
      }
      case 0x93: {  // STACK_GLOBAL
        const auto parts = pop(2);
        require(parts[0]->kind == Kind::text && parts[1]->kind == Kind::text,
                "a global's name is not text");
        return push_global(parts[0]->text, parts[1]->text);
      }
      case 'R':     // REDUCE
      case 0x81:    // NEWOBJ
      case 0x92: {  // NEWOBJ_EX, whose keywords are kept as an item
        auto keywords = pop(opcode == 0x92 ? 1 : 0);
        const auto parts = pop(2);
        require(parts[1]->kind == Kind::sequence, "a call's arguments are not a tuple");
        return push({.kind = Kind::call,
                     .items = std::move(keywords),
                     .callee = parts[0],
                     .arguments = parts[1]});
      }
      case 'b': {  // BUILD
        const Value* state = pop();
        require(top()->kind == Kind::call && top()->state == nullptr,
                "it sets the state of a value that is not a new object");
        top()->state = state;
        return true;
      }
      case 'Q':  // BINPERSID
        return push({.kind = Kind::persistent, .arguments = pop()});
      default:
        return false;
    }
  }

  bool bookkeeping(std::uint64_t opcode) {
    switch (opcode) {
      case '(':  // MARK
        marks_.push_back(stack_.size());
        return true;
      case '0':  // POP
        pop();
        return true;
      case '1':  // POP_MARK
        pop_to_mark();
        return true;
      case 'q':  // BINPUT
      case 'r':  // LONG_BINPUT
        memo_.insert_or_assign(cursor_.number(opcode == 'q' ? 1 : 4), top());
        return true;
      case 0x94:  // MEMOIZE
        memo_.insert_or_assign(memo_.size(), top());
        return true;
      case 'h':    // BINGET
      case 'j': {  // LONG_BINGET
        const auto found = memo_.find(cursor_.number(opcode == 'h' ? 1 : 4));
        require(found != memo_.end(), "it reads a memo entry that was never stored");
        stack_.push_back(found->second);
        return true;
      }
      case 0x95:  // FRAME, which only helps with buffering
        cursor_.take(8);
        return true;
      default:
        return false;
    }
  }

  Cursor& cursor_;
  Graph graph_;
  std::vector<Value*> stack_;
  std::vector<std::size_t> marks_;
  std::map<std::uint64_t, Value*> memo_;
};

const Value& expect(const Value* value, Kind kind, std::string_view name) {
  if (value == nullptr || value->kind != kind) {
    throw Error(fmt::format("is damaged: its pickle lacks {} where one belongs", name));
  }
  return *value;
}

}  // namespace

Graph parse(Cursor& cursor) {
  return Parser(cursor).parse();
}

std::int64_t as_integer(const Value* value) {
  return expect(value, Kind::integer, "a 64-bit integer").integer;
}

std::string_view as_text(const Value* value) {
  return expect(value, Kind::text, "a string").text;
}

const std::vector<const Value*>& as_sequence(const Value* value, std::size_t least) {
  const auto& items = expect(value, Kind::sequence, "a tuple").items;
  if (items.size() < least) {
    throw Error(
        fmt::format("is damaged: its pickle has {} values where {} belong", items.size(), least));
  }
  return items;
}

std::vector<std::int64_t> as_sizes(const Value* value) {
  std::vector<std::int64_t> sizes;
  for (const Value* item : as_sequence(value)) {
    sizes.push_back(as_integer(item));
  }
  return sizes;
}

}  // namespace ulpgate::pickle
