//! Finds the driver manager and its functions.

use std::ffi::{CString, OsString, c_char, c_void};
use std::sync::OnceLock;

use libloading::Library;
use rowlift_core::{Error, Result};

pub type Pointer = *mut c_void;
/// Bytes or UTF-16 units, according to the flavour of the functions.
type Chars = *const u16;

const VARIABLE: &str = "ROWLIFT_ODBC_LIBRARY";

/// The manager's usual files, those of the library that reads its settings, and how to get them.
const PLATFORM: (&[&str], &[&str], &str) = if cfg!(windows) {
    (&["odbc32.dll"], &["odbccp32.dll"], "repair the ODBC component of Windows")
} else if cfg!(target_os = "macos") {
    (
        &["libodbc.2.dylib", "/opt/homebrew/lib/libodbc.2.dylib"],
        &["libodbcinst.2.dylib", "/opt/homebrew/lib/libodbcinst.2.dylib"],
        "install it with `brew install unixodbc`",
    )
} else {
    (&["libodbc.so.2"], &["libodbcinst.so.2"], "install it with `apt-get install unixodbc` or `dnf install unixODBC`")
};

macro_rules! functions {
    ($($field:ident $name:literal $suffix:literal ($($argument:ty),*);)*) => {
        /// One flavour of the functions: those that take bytes, or those that take UTF-16.
        pub struct Functions {
            pub is_wide: bool,
            $(pub $field: unsafe extern "system" fn($($argument),*) -> i16,)*
        }

        impl Functions {
            fn find(library: &'static Library, is_wide: bool) -> Result<Self, libloading::Error> {
                Ok(Self {
                    is_wide,
                    // SAFETY: the signatures are those of ODBC 3, and the library is never unloaded.
                    $($field: *unsafe {
                        library.get(if is_wide { concat!($name, $suffix) } else { $name }.as_bytes())
                    }?,)*
                })
            }
        }
    };
}

functions! {
    allocate "SQLAllocHandle" "" (i16, Pointer, *mut Pointer);
    free "SQLFreeHandle" "" (i16, Pointer);
    diagnose "SQLGetDiagRec" "W" (i16, Pointer, i16, *mut u16, *mut i32, *mut u16, i16, *mut i16);
    set_environment "SQLSetEnvAttr" "" (Pointer, i32, usize, i32);
    set_connection "SQLSetConnectAttr" "W" (Pointer, i32, usize, i32);
    set_statement "SQLSetStmtAttr" "W" (Pointer, i32, usize, i32);
    connect "SQLDriverConnect" "W" (Pointer, Pointer, Chars, i16, *mut u16, i16, *mut i16, u16);
    disconnect "SQLDisconnect" "" (Pointer);
    info "SQLGetInfo" "W" (Pointer, u16, Pointer, i16, *mut i16);
    end_transaction "SQLEndTran" "" (i16, Pointer, i16);
    prepare "SQLPrepare" "W" (Pointer, Chars, i32);
    execute "SQLExecute" "" (Pointer);
    execute_direct "SQLExecDirect" "W" (Pointer, Chars, i32);
    more_results "SQLMoreResults" "" (Pointer);
    cancel "SQLCancel" "" (Pointer);
    reset "SQLFreeStmt" "" (Pointer, u16);
    row_count "SQLRowCount" "" (Pointer, *mut isize);
    column_count "SQLNumResultCols" "" (Pointer, *mut i16);
    describe "SQLDescribeCol" "W" (Pointer, u16, *mut u16, i16, *mut i16, *mut i16, *mut usize, *mut i16, *mut i16);
    column_attribute "SQLColAttribute" "W" (Pointer, u16, u16, *mut u16, i16, *mut i16, *mut isize);
    bind_column "SQLBindCol" "" (Pointer, u16, i16, Pointer, isize, *mut isize);
    bind_parameter "SQLBindParameter" "" (Pointer, u16, i16, i16, i16, usize, i16, Pointer, isize, *mut isize);
    fetch "SQLFetch" "" (Pointer);
    set_position "SQLSetPos" "" (Pointer, usize, u16, u16);
    get_data "SQLGetData" "" (Pointer, u16, i16, Pointer, isize, *mut isize);
    types "SQLGetTypeInfo" "W" (Pointer, i16);
    tables "SQLTables" "W" (Pointer, Chars, i16, Chars, i16, Chars, i16, Chars, i16);
    columns "SQLColumns" "W" (Pointer, Chars, i16, Chars, i16, Chars, i16, Chars, i16);
    primary_keys "SQLPrimaryKeys" "W" (Pointer, Chars, i16, Chars, i16, Chars, i16);
    statistics "SQLStatistics" "W" (Pointer, Chars, i16, Chars, i16, Chars, i16, u16, u16);
    foreign_keys "SQLForeignKeys" "W" (Pointer, Chars, i16, Chars, i16, Chars, i16, Chars, i16, Chars, i16, Chars, i16);
}

fn load(names: impl IntoIterator<Item = OsString>) -> Result<&'static Library, String> {
    let mut failure = None;
    for name in names {
        // SAFETY: a driver manager runs nothing on loading but its own set-up.
        match unsafe { Library::new(name) } {
            Ok(library) => return Ok(Box::leak(Box::new(library))),
            Err(error) => _ = failure.get_or_insert(error.to_string()),
        }
    }
    Err(failure.unwrap_or_default())
}

impl Functions {
    pub fn get(is_wide: bool) -> Result<&'static Functions> {
        static FLAVOURS: OnceLock<Result<[Functions; 2], String>> = OnceLock::new();
        let flavours = FLAVOURS.get_or_init(|| {
            let named = std::env::var_os(VARIABLE).filter(|name| !name.is_empty());
            let library = load(named.map_or_else(|| PLATFORM.0.iter().map(Into::into).collect(), |name| vec![name]))?;
            let find = |is_wide| Functions::find(library, is_wide).map_err(|error| error.to_string());
            Ok([find(false)?, find(true)?])
        });
        flavours.as_ref().map(|flavours| &flavours[usize::from(is_wide)]).map_err(|cause| {
            Error::new(format!("the ODBC driver manager cannot be loaded: {cause}"))
                .fix(format!("{}, or name its file in {VARIABLE}", PLATFORM.2))
        })
    }

    /// Text for these functions, with its terminator.
    pub fn encode(&self, text: &str) -> Vec<u16> {
        if self.is_wide {
            return text.encode_utf16().chain([0]).collect();
        }
        let unit = |pair: &[u8]| u16::from_ne_bytes([pair[0], pair.get(1).copied().unwrap_or(0)]);
        text.as_bytes().chunks(2).map(unit).chain([0]).collect()
    }

    /// Text from these functions, up to its terminator.
    pub fn decode(&self, units: &[u16]) -> String {
        if self.is_wide {
            return String::from_utf16_lossy(units.split(|&unit| unit == 0).next().unwrap_or_default());
        }
        let bytes: Vec<u8> = units.iter().flat_map(|unit| unit.to_ne_bytes()).take_while(|&byte| byte != 0).collect();
        String::from_utf8_lossy(&bytes).into()
    }
}

/// A value from `odbc.ini` or `odbcinst.ini`, or from their places in the registry.
pub fn setting(file: &str, section: &str, key: &str) -> Option<String> {
    type Text = *const c_char;
    type Read = unsafe extern "system" fn(Text, Text, Text, *mut u8, i32, Text) -> i32;
    static READ: OnceLock<Option<Read>> = OnceLock::new();
    let read = READ.get_or_init(|| {
        let library = load(PLATFORM.1.iter().map(Into::into)).ok()?;
        // SAFETY: that is the function's signature, and the library is never unloaded.
        unsafe { library.get::<Read>(b"SQLGetPrivateProfileString") }.ok().map(|found| *found)
    });
    let (file, section, key) = (CString::new(file).ok()?, CString::new(section).ok()?, CString::new(key).ok()?);
    let mut value = [0; 1024];
    // SAFETY: all texts are terminated, and the stated room is that of `value`.
    let length =
        unsafe { (*read)?(section.as_ptr(), key.as_ptr(), c"".as_ptr(), value.as_mut_ptr(), 1024, file.as_ptr()) };
    let value = value.split(|&byte| byte == 0).next().filter(|value| length > 0 && !value.is_empty())?;
    Some(String::from_utf8_lossy(value).into())
}
