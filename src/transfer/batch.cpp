// Many copies in one operation.
