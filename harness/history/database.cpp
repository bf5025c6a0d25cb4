#include "harness/history/database.h"

#include <fmt/format.h>
#include <sqlite3.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <set>

#include "harness/base/error.h"
#include "harness/base/format_version.h"
#include "harness/base/hash.h"

namespace ulpgate::history {
namespace {

constexpr std::int64_t application_id = 0x756c7067;  // "ulpg"

constexpr const char* schema = R"(
  CREATE TABLE entries (id INTEGER PRIMARY KEY, file TEXT, hash TEXT, commit_id TEXT, subject TEXT,
                        time INTEGER, build TEXT, run TEXT, checksum TEXT);
  CREATE TABLE samples (entry INTEGER, kernel TEXT, dtype TEXT, device TEXT, arch TEXT, metric TEXT,
                        name TEXT, value REAL, verdict TEXT, detail TEXT, histogram TEXT, command TEXT);)";

/// From version 1. It runs inside the transaction that first writes to the file.
constexpr const char* migration = R"(
  ALTER TABLE entries ADD COLUMN branch TEXT; ALTER TABLE entries ADD COLUMN machine TEXT;
  ALTER TABLE entries ADD COLUMN url TEXT; ALTER TABLE entries ADD COLUMN curve TEXT;
  CREATE TABLE marks (kind TEXT, branch TEXT, series TEXT, first_night INTEGER, last_night INTEGER,
                      commit_id TEXT, text TEXT, checksum TEXT);
  PRAGMA user_version = 2;)";

class Database {
 public:
  Database(const Path& path, int flags) : path_(path) {
    constexpr int patience_ms = 300000;
    sqlite3* opened = nullptr;
    const int status =
        sqlite3_open_v2(std::filesystem::absolute(path).c_str(), &opened, flags, nullptr);
    handle_.reset(opened, sqlite3_close_v2);
    require(status == SQLITE_OK);
    sqlite3_busy_timeout(opened, patience_ms);
  }

  [[nodiscard]] Error damaged(const std::string& how) const {
    return Error{
        fmt::format("{} is damaged, or is not an ulpgate history: {}. It was left as it is.",
                    path_.string(), how)};
  }

  void require(bool is_well) const {
    if (is_well) {
      return;
    }
    const int code = sqlite3_errcode(handle_.get());
    const std::string words = sqlite3_errmsg(handle_.get());
    throw code == SQLITE_CORRUPT || code == SQLITE_NOTADB || code == SQLITE_ERROR
        ? damaged(words)
        : Error(path_.string() + ": " + words);
  }

  void execute(const std::string& sql) const {
    require(sqlite3_exec(handle_.get(), sql.c_str(), nullptr, nullptr, nullptr) == SQLITE_OK);
  }

  [[nodiscard]] sqlite3* handle() const { return handle_.get(); }
  [[nodiscard]] const Path& path() const { return path_; }

 private:
  Path path_;
  std::shared_ptr<sqlite3> handle_;  ///< closing it rolls back what was not committed
};

class Statement {
 public:
  Statement(const Database& database, const char* sql) : database_(database) {
    sqlite3_stmt* prepared = nullptr;
    database.require(sqlite3_prepare_v2(database.handle(), sql, -1, &prepared, nullptr) ==
                     SQLITE_OK);
    handle_.reset(prepared, sqlite3_finalize);
  }

  /// Returns whether there is another row.
  bool step() {
    const int status = sqlite3_step(handle_.get());
    database_.require(status == SQLITE_ROW || status == SQLITE_DONE);
    return status == SQLITE_ROW;
  }

  template <class... Values>
  void run(const Values&... values) {
    int place = 0;
    (bind(++place, values), ...);
    step();
    sqlite3_reset(handle_.get());
  }

  [[nodiscard]] std::string text(int column) const {
    const auto* start = reinterpret_cast<const char*>(sqlite3_column_text(handle_.get(), column));
    return start == nullptr
               ? ""
               : std::string(start,
                             static_cast<std::size_t>(sqlite3_column_bytes(handle_.get(), column)));
  }
  [[nodiscard]] std::int64_t whole(int column) const {
    return sqlite3_column_int64(handle_.get(), column);
  }
  /// SQLite keeps a NaN as NULL.
  [[nodiscard]] double real(int column) const {
    return sqlite3_column_type(handle_.get(), column) == SQLITE_NULL
               ? NAN
               : sqlite3_column_double(handle_.get(), column);
  }

 private:
  void bind(int place, const std::string& text) {
    sqlite3_bind_text64(handle_.get(), place, text.data(), text.size(), nullptr, SQLITE_UTF8);
  }
  void bind(int place, std::int64_t number) { sqlite3_bind_int64(handle_.get(), place, number); }
  void bind(int place, double number) { sqlite3_bind_double(handle_.get(), place, number); }

  const Database& database_;
  std::shared_ptr<sqlite3_stmt> handle_;
};

std::string answer(const Database& database, const char* sql) {
  Statement statement(database, sql);
  return statement.step() ? statement.text(0) : "";
}

/// SQLite checks its own structure, and not what it holds. The form of this never changes.
std::string checksum_of(const Entry& entry) {
  std::string text = fmt::format("{}\n{}\n{}\n{}\n{}\n{}\n{}", entry.file, entry.hash, entry.commit,
                                 entry.subject, entry.time, entry.build, entry.run);
  for (const Sample& each : entry.samples) {
    const Key& key = each.key;
    const std::uint64_t bits = std::isnan(each.value) || each.value == 0
                                   ? std::uint64_t{std::isnan(each.value) ? 1U : 0U}
                                   : std::bit_cast<std::uint64_t>(each.value);
    fmt::format_to(std::back_inserter(text), "\n{}\n{}\n{}\n{}\n{}\n{}\n{}\n{}\n{}\n{}\n{}",
                   key.kernel, key.dtype, key.device, key.arch, key.metric, key.name, bits,
                   each.verdict, each.detail, each.histogram, each.command);
  }
  if (!(entry.branch + entry.machine + entry.url + entry.curve).empty()) {
    text += fmt::format("\n{}\n{}\n{}\n{}", entry.branch, entry.machine, entry.url, entry.curve);
  }
  return hash_of(text);
}

std::string checksum_of(const Mark& mark) {
  return hash_of(fmt::format("{}\n{}\n{}\n{}\n{}\n{}\n{}", mark.kind, mark.branch, mark.series,
                             mark.first_night, mark.last_night, mark.commit, mark.text));
}

bool is_first_version(const Database& database) {
  return answer(database, "PRAGMA user_version") == "1";
}

void vet(const Database& database) {
  if (answer(database, "PRAGMA application_id") != std::to_string(application_id)) {
    throw database.damaged("its SQLite application_id is not ulpgate's");
  }
  if (const std::string version = answer(database, "PRAGMA user_version");
      version != "1" && version != std::to_string(database_version)) {
    throw unknown_version(database.path(), version, database_version);
  }
  if (const std::string finding = answer(database, "PRAGMA quick_check(1)"); finding != "ok") {
    throw database.damaged(finding);
  }
}

History read_all(const Database& database) {
  vet(database);
  const bool is_old = is_first_version(database);
  std::map<std::int64_t, std::pair<Entry, std::string>> found;
  for (Statement row(database,
                     is_old ? "SELECT *, '', '', '', '' FROM entries" : "SELECT * FROM entries");
       row.step();) {
    found[row.whole(0)] = {{row.text(1),
                            row.text(2),
                            row.text(3),
                            row.text(4),
                            row.whole(5),
                            row.text(6),
                            row.text(7),
                            {},
                            row.text(9),
                            row.text(10),
                            row.text(11),
                            row.text(12)},
                           row.text(8)};
  }
  for (Statement row(database, "SELECT * FROM samples ORDER BY rowid"); row.step();) {
    found[row.whole(0)].first.samples.push_back(
        {{row.text(1), row.text(2), row.text(3), row.text(4), row.text(5), row.text(6)},
         row.real(7),
         row.text(8),
         row.text(9),
         row.text(10),
         row.text(11)});
  }
  History history;
  for (auto& [id, each] : found) {
    if (checksum_of(each.first) != each.second) {
      throw database.damaged(fmt::format("entry {} does not match its checksum", id));
    }
    history.entries.push_back(std::move(each.first));
  }
  if (is_old) {
    return history;
  }
  for (Statement row(database, "SELECT * FROM marks ORDER BY rowid"); row.step();) {
    history.marks.push_back({row.text(0), row.text(1), row.text(2), row.whole(3), row.whole(4),
                             row.text(5), row.text(6)});
    if (checksum_of(history.marks.back()) != row.text(7)) {
      throw database.damaged("a mark does not match its checksum");
    }
  }
  return history;
}

void insert(const Database& database, const Entry& entry) {
  Statement(database, "INSERT INTO entries VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)")
      .run(entry.file, entry.hash, entry.commit, entry.subject, entry.time, entry.build, entry.run,
           checksum_of(entry), entry.branch, entry.machine, entry.url, entry.curve);
  const std::int64_t id = sqlite3_last_insert_rowid(database.handle());
  Statement row(database, "INSERT INTO samples VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)");
  for (const Sample& each : entry.samples) {
    const Key& key = each.key;
    row.run(id, key.kernel, key.dtype, key.device, key.arch, key.metric, key.name, each.value,
            each.verdict, each.detail, each.histogram, each.command);
  }
}

/// SQLite takes a file of one byte for an empty one, and one cut within its last page for a whole
/// one.
void require_whole_pages(const Database& database) {
  if (std::filesystem::file_size(database.path()) %
          std::stoul(answer(database, "PRAGMA page_size")) !=
      0) {
    throw database.damaged("it is cut short");
  }
}

void migrate(const Database& database) {
  if (is_first_version(database)) {
    database.execute(migration);
  }
}

}  // namespace

std::size_t add_entries(const Path& path, const std::vector<Entry>& entries) {
  std::filesystem::create_directories(std::filesystem::absolute(path).parent_path());
  const Database database(path, SQLITE_OPEN_READWRITE | SQLITE_OPEN_CREATE);
  database.execute("BEGIN IMMEDIATE");
  require_whole_pages(database);
  if (std::filesystem::is_empty(path)) {
    database.execute(fmt::format("PRAGMA application_id = {}; PRAGMA user_version = 1; {}",
                                 application_id, schema));
  }
  const auto identity = [](const Entry& entry) {
    return std::tuple(entry.hash, entry.commit, night_of(entry), entry.branch, entry.machine);
  };
  std::set<decltype(identity(Entry()))> known;
  std::ranges::transform(read_all(database).entries, std::inserter(known, known.end()), identity);
  std::size_t added = 0;
  for (const Entry& entry : entries) {
    if (known.insert(identity(entry)).second) {
      migrate(database);
      insert(database, entry);
      ++added;
    }
  }
  database.execute("COMMIT");
  return added;
}

void add_marks(const Path& path, const std::vector<Mark>& marks) {
  const Database database(path, SQLITE_OPEN_READWRITE);
  database.execute("BEGIN IMMEDIATE");
  vet(database);
  migrate(database);
  for (const Mark& mark : marks) {
    Statement(database, "INSERT INTO marks VALUES (?, ?, ?, ?, ?, ?, ?, ?)")
        .run(mark.kind, mark.branch, mark.series, mark.first_night, mark.last_night, mark.commit,
             mark.text, checksum_of(mark));
  }
  database.execute("COMMIT");
}

History read_history(const Path& path) {
  map_file(path);  // for its errors
  // With the right to write, if it has it, SQLite can undo what a killed writer left half done.
  const Database database(path, SQLITE_OPEN_READWRITE);
  database.execute("BEGIN");
  History history = read_all(database);
  require_whole_pages(database);
  return history;
}

}  // namespace ulpgate::history
