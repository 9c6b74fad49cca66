// Run by node.rs, which starts the servers.

const assert = require('node:assert/strict');
const { readFileSync } = require('node:fs');
const { test } = require('node:test');
const { promisify } = require('node:util');
const hdb = require('hdb');

const { TENANT_PORT, SYSTEM_PORT, TLS_PORT, CERTIFICATE } = process.env;

async function connect(context, settings = {}) {
  const account = { user: 'TESTER', password: 'secret' };
  const client = hdb.createClient({ host: '127.0.0.1', port: Number(TENANT_PORT), ...account, ...settings });
  context.after(() => client.close());
  const call = (method) => promisify(client[method].bind(client));
  await call('connect')();
  const run = async (sql, parameters) => {
    const statement = await call('prepare')(sql);
    return promisify(statement.exec.bind(statement))(parameters);
  };
  return { client, run, exec: call('exec'), commit: call('commit'), rollback: call('rollback') };
}

// A type, a value, and how it comes back in data formats 1 and 8 if not unchanged.
const VALUES = [
  ['tinyint', 255],
  ['smallint', -32768],
  ['int', 2147483647],
  ['bigint', '-9223372036854775807'],
  ['decimal(18, 2)', '-12.34'],
  ['decimal(28, 3)', '-1234567890123456789012345.678'],
  ['decimal(38, 4)', '123456789012345678901234567890.1234'],
  ['decimal', '1.25', '1.25e+0', '1.25e+0'],
  ['smalldecimal', '-300', '-3e+2', '-3e+2'],
  ['real', 1.5],
  ['double', 0.1],
  ['boolean', 1, 1, true],
  ['nvarchar(3)', 'é😀'],
  ['varchar(300)', 'v'.repeat(300)],
  ['varbinary(3)', Buffer.from([0, 255, 1])],
  ['nclob', Buffer.from('né')],
  ['clob', Buffer.from('c')],
  ['blob', Buffer.from([0])],
  ['date', '1500-03-01'],
  ['time', '23:59:58'],
  ['seconddate', '9999-12-31 23:59:59', '9999-12-31T23:59:59'],
  ['timestamp', '2024-01-02 03:04:05.1234567', '2024-01-02T03:04:05.123', '2024-01-02 03:04:05.123456700'],
];

for (const format of [1, 8]) {
  test(`every type in data format ${format}`, async (context) => {
    const { exec, run } = await connect(context, { dataFormatSupport: format });
    for (const [type, value, inFormat1 = value, inFormat8 = value] of VALUES) {
      await exec(`create table t (n int, v ${type})`);
      assert.deepEqual(await run('insert into t values (?, ?)', [[1, value], [2, null]]), [1, 1], type);
      const expected = [{ V: format === 1 ? inFormat1 : inFormat8 }, { V: null }];
      assert.deepEqual(await exec('select v from t order by n'), expected, type);
      await exec('drop table t');
    }
    // Text shows that the two sides mean the same day, and do not just make the same mistake both ways.
    const days = await run("select to_varchar(cast(? as date)) a, date'1582-10-04' b from dummy", ['1000-01-01']);
    assert.deepEqual(days, [{ A: '1000-01-01', B: '1582-10-04' }]);
  });
}

test('batches over several packets, in transactions', async (context) => {
  const { client, exec, run, commit, rollback } = await connect(context);
  await exec('create table batch (id int primary key, s nvarchar(20))');
  client.setAutoCommit(false);
  const rows = Array.from({ length: 30000 }, (_, id) => [id, `row ${id}`]);
  await run('insert into batch values (?, ?)', rows);
  await rollback();
  assert.equal((await run('insert into batch values (?, ?)', rows)).length, rows.length);
  await commit();
  const other = await connect(context, { rowsAsArray: true });
  assert.deepEqual(await other.exec('select * from batch order by id'), rows);
});

test('LOBs larger than a packet', async (context) => {
  const { exec, run } = await connect(context);
  await exec('create table lobs (id int, n nclob, b blob)');
  const text = 'aé€'.repeat(200000);
  const bytes = Buffer.alloc(700001, 'xyz');
  await run('insert into lobs values (?, ?, ?)', [[1, 's', Buffer.from('t')], [2, text, bytes], [3, '😀'.repeat(9), null]]);
  const rows = await exec('select n, b from lobs where id < 3 order by id');
  assert.deepEqual(rows[0], { N: Buffer.from('s'), B: Buffer.from('t') });
  assert.ok(rows[1].N.equals(Buffer.from(text)) && rows[1].B.equals(bytes));
  assert.deepEqual(await exec('select length(n) l from lobs where id = 3'), [{ L: 18 }]);
});

test('refusals', async (context) => {
  const { exec, run } = await connect(context);
  await exec('create table strict (id int primary key, s nvarchar(1), n nclob)');
  await assert.rejects(exec('select 1'), { code: 257 });
  await assert.rejects(run('select * from missing where id = ?', [1]), { code: 259 });
  await assert.rejects(run('insert into strict (id, s) values (?, ?)', [1, '😀']), { code: 274 });
  await assert.rejects(run('insert into strict (id) values (?)', [[1], [1]]), { code: 301 });
  await assert.rejects(run('insert into strict (id, n) values (?, ?)', [2, Buffer.from([255])]), { code: 609 });
});

test('a wrong password', async (context) => {
  await assert.rejects(connect(context, { password: 'guess' }), { code: 10 });
});

test('redirection by database name', async (context) => {
  const { exec } = await connect(context, { port: Number(SYSTEM_PORT), databaseName: 'ERP' });
  assert.deepEqual(await exec('select database_name d from m_database'), [{ D: 'ERP' }]);
});

test('TLS', async (context) => {
  const { exec } = await connect(context, { port: Number(TLS_PORT), ca: [readFileSync(CERTIFICATE)] });
  assert.deepEqual(await exec('select * from dummy'), [{ DUMMY: 'X' }]);
  await assert.rejects(connect(context, { port: Number(TLS_PORT), useTLS: true }));
  await assert.rejects(connect(context, { port: Number(TLS_PORT) }));
});
